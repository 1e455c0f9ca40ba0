//! Zeroed, aligned memory for packed matrices.
//!
//! Large buffers are cut from shared mappings that ask for huge pages. Decoding streams every
//! weight once a token, and loading touches each page once: both wait on page tables otherwise.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::{MmapMut, MmapRaw};

use super::packed::PANEL;

/// One step of depth in a panel: a 32-bit word for each of its columns.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line(pub(super) [u32; PANEL]);

const SMALLEST_MAPPED: usize = 384 << 10;
const MAPPING: usize = 64 << 20;

pub(super) struct Buffer(Storage);

enum Storage {
    Heap(Vec<Line>),
    /// Sole owner of `lines` lines, from byte `offset` of the mapping.
    Mapped {
        mapping: Arc<MmapRaw>,
        offset: usize,
        lines: usize,
    },
}

impl Buffer {
    pub(super) fn zeroed(lines: usize) -> Self {
        let mapped = if lines * size_of::<Line>() >= SMALLEST_MAPPED {
            cut_from_mapping(lines)
        } else {
            None
        };
        mapped.map_or_else(|| Self::on_heap(lines), Self)
    }

    /// For room that may never be filled, and that must go back to the system by itself. A shared mapping stays
    /// for as long as any part of it does.
    pub(super) fn reserved(lines: usize) -> Self {
        let bytes = lines * size_of::<Line>();
        match (bytes >= SMALLEST_MAPPED).then(|| MmapMut::map_anon(bytes)) {
            Some(Ok(mapping)) => {
                Self(Storage::Mapped { mapping: Arc::new(mapping.into()), offset: 0, lines })
            }
            _ => Self::on_heap(lines),
        }
    }

    /// For a short life: the heap uses memory again, and a mapping does not.
    pub(super) fn on_heap(lines: usize) -> Self {
        Self(Storage::Heap(vec![Line([0; PANEL]); lines]))
    }
}

fn cut_from_mapping(lines: usize) -> Option<Storage> {
    /// The latest mapping, and how many of its bytes were handed out. None is handed out twice.
    static LATEST: Mutex<(Weak<MmapRaw>, usize)> = Mutex::new((Weak::new(), 0));

    let bytes = lines * size_of::<Line>();
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    let (mapping, offset) = match latest.0.upgrade() {
        Some(mapping) if bytes <= mapping.len() - latest.1 => (mapping, latest.1),
        _ => {
            let mapping = MmapMut::map_anon(bytes.next_multiple_of(MAPPING)).ok()?;
            // Small pages are only slower, so a refusal does not matter.
            #[cfg(target_os = "linux")]
            let _ = mapping.advise(memmap2::Advice::HugePage);
            (Arc::new(MmapRaw::from(mapping)), 0)
        }
    };
    *latest = (Arc::downgrade(&mapping), offset + bytes);
    Some(Storage::Mapped { mapping, offset, lines })
}

impl Deref for Buffer {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        match &self.0 {
            Storage::Heap(lines) => lines,
            // SAFETY: the range lies in a live, zero-filled, page-aligned mapping, starts at a
            // multiple of a line's size, and belongs to this buffer alone.
            Storage::Mapped { mapping, offset, lines } => unsafe {
                std::slice::from_raw_parts(mapping.as_ptr().add(*offset).cast(), *lines)
            },
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [Line] {
        match &mut self.0 {
            Storage::Heap(lines) => lines,
            // SAFETY: as for `deref`, and the buffer is borrowed exclusively.
            Storage::Mapped { mapping, offset, lines } => unsafe {
                std::slice::from_raw_parts_mut(mapping.as_mut_ptr().add(*offset).cast(), *lines)
            },
        }
    }
}
