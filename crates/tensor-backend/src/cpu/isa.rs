//! Which vector instructions to use.

use std::sync::LazyLock;

use pulp::{Arch, Simd, WithSimd};

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Isa {
    pub(super) arch: Arch,
    /// AVX-512 BF16. Only ever true when it was detected.
    bf16: bool,
    /// VNNI at the width of `arch`, or Arm's dot products. Only ever true when it was detected.
    dot_products: bool,
    /// AMX beside both of those, or Arm's i8mm. Only ever true when it was detected.
    tiles: bool,
}

impl Isa {
    /// The best set, or the one that `ROADVQA_ISA` names.
    pub(super) fn detect() -> Self {
        static CHOSEN: LazyLock<Isa> = LazyLock::new(|| {
            let (available, wanted) =
                (Isa::available(), std::env::var("ROADVQA_ISA").unwrap_or_default());
            available
                .iter()
                .find(|(name, _)| wanted.eq_ignore_ascii_case(name))
                .unwrap_or(&available[0])
                .1
        });
        *CHOSEN
    }

    /// Every set that runs here, best first.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn available() -> Vec<(&'static str, Self)> {
        let avx512 = pulp::x86::V4::try_new().map(Arch::V4);
        let vnni = avx512.filter(|_| is_x86_feature_detected!("avx512vnni"));
        let bf16 = vnni.filter(|_| is_x86_feature_detected!("avx512bf16"));
        let avx2 = pulp::x86::V3::try_new().map(Arch::V3);
        let sets = [
            ("amx", bf16.filter(|_| super::amx::is_available()), true, true),
            ("avx512bf16", bf16, true, true),
            ("avx512vnni", vnni, false, true),
            ("avx512", avx512, false, false),
            ("avxvnni", avx2.filter(|_| is_x86_feature_detected!("avxvnni")), false, true),
            ("avx2", avx2, false, false),
            ("scalar", Some(Arch::Scalar), false, false),
        ];
        sets.into_iter()
            .filter_map(|(name, arch, bf16, dot_products)| {
                Some((name, Self { arch: arch?, bf16, dot_products, tiles: name == "amx" }))
            })
            .collect()
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub(super) fn available() -> Vec<(&'static str, Self)> {
        let native = Self { arch: Arch::new(), bf16: false, dot_products: false, tiles: false };
        let mut sets = vec![("native", native)];
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            sets.insert(0, ("dotprod", Self { dot_products: true, ..native }));
            if std::arch::is_aarch64_feature_detected!("i8mm") {
                sets.insert(0, ("i8mm", Self { dot_products: true, tiles: true, ..native }));
            }
        }
        sets.push(("scalar", Self { arch: Arch::Scalar, ..native }));
        sets
    }

    /// Runs plain loops, compiled for this set. The closure needs `#[inline(always)]`.
    #[inline(always)]
    pub(super) fn vectorise(self, work: impl FnMut()) {
        vectorise(self.arch, work);
    }

    /// AVX2, if this set multiplies integers with nothing better.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn avx2_alone(self) -> Option<pulp::x86::V3> {
        match self.arch {
            Arch::V3(simd) if !self.dot_products => Some(simd),
            Arch::V4(simd) if !self.dot_products => Some(*simd),
            _ => None,
        }
    }

    pub(super) fn has_dot_products(self) -> bool {
        self.dot_products
    }

    /// AMX.
    pub(super) fn has_tiles(self) -> bool {
        cfg!(target_arch = "x86_64") && self.tiles
    }

    #[cfg(target_arch = "aarch64")]
    pub(super) fn has_i8mm(self) -> bool {
        self.tiles
    }

    /// Whether integer products have a vector kernel here.
    pub(super) fn multiplies_integers(self) -> bool {
        self.dot_products || (cfg!(target_arch = "x86_64") && !matches!(self.arch, Arch::Scalar))
    }

    pub(super) fn multiplies_bf16(self) -> bool {
        self.bf16
    }

    pub(super) fn without_bf16(self) -> Self {
        Self { bf16: false, tiles: false, ..self }
    }
}

/// As [`Isa::vectorise`].
#[inline(always)]
pub(super) fn vectorise(arch: Arch, work: impl FnMut()) {
    /// pulp calls a bare closure as `FnOnce`, through a shim that is not inlined, and so has no vector instructions.
    struct Inlined<F>(F);

    impl<F: FnMut()> WithSimd for Inlined<F> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(mut self, _: S) {
            (self.0)();
        }
    }
    arch.dispatch(Inlined(work));
}
