//! Other CPUs multiply in fp32 alone.

pub fn has_avx512() -> bool {
    false
}

pub use {has_avx512 as has_bf16, has_avx512 as has_int8, has_avx512 as has_int16};

impl super::GemmBlock<'_> {
    pub fn multiply_bf16(self) {
        unreachable!("a format is only chosen where the CPU has it");
    }

    pub fn multiply_int8(self, _row_scales: &[f32], _column_scales: &[f32]) {
        unreachable!("a format is only chosen where the CPU has it");
    }

    pub fn multiply_int16(self, _row_scales: &[f32], _column_scales: &[f32]) {
        unreachable!("a format is only chosen where the CPU has it");
    }
}
