//! Arrays whose memory is used again once they, or the tensors made from them, are dropped.
//!
//! The allocator hands large blocks back to the system, so each call would fault its results' pages in afresh. For a
//! kernel that does little work for each element, that takes longer than the work.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::slice;
use std::sync::{Mutex, PoisonError};

use burn::tensor::DType;
use burn_flex::{FlexTensor, Layout};
use burn_std::{AllocationController, AllocationProperty, Bytes};
use ndarray::{ArrayViewMut, Dimension, IntoDimension};

use crate::flex;

/// The most memory that waits to be used again, and the most blocks that it is in.
const MAX_SPARE_BYTES: usize = 256 << 20;
const MAX_SPARE_BLOCKS: usize = 64;
const CACHE_LINE: usize = 64;

/// Oldest first.
static SPARE: Mutex<VecDeque<Vec<f32>>> = Mutex::new(VecDeque::new());

/// A row-major f32 array for a kernel to overwrite: it starts with whatever its memory last held.
///
/// Up to 256 MiB of dropped arrays are kept for this, for the life of the process.
#[derive(Debug)]
pub struct Recycled<D> {
    block: Block,
    shape: D,
}

impl<D: Dimension> Recycled<D> {
    /// An array of arbitrary values.
    pub fn new(shape: impl IntoDimension<Dim = D>) -> Self {
        let shape = shape.into_dimension();
        Self { block: Block::take(shape.size()), shape }
    }

    /// The array's elements.
    pub fn view_mut(&mut self) -> ArrayViewMut<'_, f32, D> {
        ArrayViewMut::from_shape(self.shape.clone(), self.block.values_mut())
            .expect("the block fits")
    }

    /// The array as a tensor of f32, bf16 or f16. For f32, nothing is copied.
    pub fn into_tensor(self, dtype: DType) -> FlexTensor {
        let (shape, length) = (self.shape.slice().to_vec().into(), self.shape.size());
        if dtype != DType::F32 {
            let mut tensor = FlexTensor::zeros(shape, dtype);
            flex::write(&mut tensor, 0, self.block.values());
            return tensor;
        }
        // SAFETY: the block's memory is exactly `length` initialised values.
        let bytes =
            unsafe { Bytes::from_controller(Box::new(self.block), length * size_of::<f32>()) };
        FlexTensor::new(bytes, Layout::contiguous(shape), dtype)
    }
}

/// `length` values, which begin at a cache line some way into `storage`.
#[derive(Debug)]
struct Block {
    storage: Vec<f32>,
    start: usize,
    length: usize,
}

impl Block {
    fn take(length: usize) -> Self {
        let needed = length + CACHE_LINE / size_of::<f32>();
        let fits = |storage: &Vec<f32>| (needed..needed + needed / 2).contains(&storage.len());
        let spare = {
            let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
            spare.iter().rposition(fits).and_then(|index| spare.remove(index))
        };
        let storage = spare.unwrap_or_else(|| vec![0.0; needed]);
        let start = storage.as_ptr().align_offset(CACHE_LINE);
        Self { storage, start, length }
    }

    fn values(&self) -> &[f32] {
        &self.storage[self.start..][..self.length]
    }

    fn values_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.length]
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let bytes = |storage: &Vec<f32>| size_of_val(storage.as_slice());
        if bytes(&self.storage) > MAX_SPARE_BYTES {
            return;
        }
        let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        spare.push_back(mem::take(&mut self.storage));
        while spare.len() > MAX_SPARE_BLOCKS
            || spare.iter().map(bytes).sum::<usize>() > MAX_SPARE_BYTES
        {
            spare.pop_front();
        }
    }
}

impl AllocationController for Block {
    fn alloc_align(&self) -> usize {
        align_of::<f32>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Native
    }

    fn memory(&self) -> &[MaybeUninit<u8>] {
        let values = self.values();
        // SAFETY: the same memory under the same borrow, as bytes.
        unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
    }

    unsafe fn memory_mut(&mut self) -> &mut [MaybeUninit<u8>] {
        let values = self.values_mut();
        // SAFETY: as above. The caller writes only initialised bytes, and any four of those are an f32.
        unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_used_again_only_after_the_last_tensor_is_dropped() {
        let mut array = Recycled::new((1001, 3));
        array.view_mut().fill(7.0);
        let tensor = array.into_tensor(DType::F32);
        let (address, copy) = (tensor.storage::<f32>().as_ptr(), tensor.clone());
        drop(tensor);

        let mut other = Recycled::new((1001, 3));
        other.view_mut().fill(0.0);
        assert_eq!(copy.into_data().into_vec::<f32>().unwrap(), [7.0; 3003]);
        assert_eq!(Recycled::new(3000).view_mut().as_ptr(), address);
    }
}
