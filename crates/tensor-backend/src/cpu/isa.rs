//! Which vector instructions to use.

use std::sync::LazyLock;

use pulp::Arch;

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Isa {
    pub(super) arch: Arch,
    /// AVX-512 BF16. Only ever true when it was detected.
    bf16: bool,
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
        let sets = [
            ("avx512bf16", avx512.filter(|_| is_x86_feature_detected!("avx512bf16")), true),
            ("avx512", avx512, false),
            ("avx2", pulp::x86::V3::try_new().map(Arch::V3), false),
            ("scalar", Some(Arch::Scalar), false),
        ];
        sets.into_iter()
            .filter_map(|(name, arch, bf16)| Some((name, Self { arch: arch?, bf16 })))
            .collect()
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub(super) fn available() -> Vec<(&'static str, Self)> {
        vec![("native", Self { arch: Arch::new(), bf16: false })]
    }

    pub(super) fn multiplies_bf16(self) -> bool {
        self.bf16
    }

    pub(super) fn without_bf16(self) -> Self {
        Self { bf16: false, ..self }
    }
}
