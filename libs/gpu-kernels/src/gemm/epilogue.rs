//! What follows a product: `addend_scale * addend + dropout(activation(scale * product + bias))`.

use cubecl::prelude::*;
use torna_kernels::Dropout;
use torna_kernels::activation::Activation;

use crate::Matrix;
use crate::dropout::{DropoutMask, compute_dropout_factor, to_mask};

const HAS_BIAS: u32 = 1;
const HAS_RELU: u32 = 2;
const HAS_GELU: u32 = 4;
const ADDS_MATRIX: u32 = 8;
const ADDS_OUTPUT: u32 = 16;
const FRAC_1_SQRT_2: f32 = std::f32::consts::FRAC_1_SQRT_2;

#[derive(Clone, Copy)]
pub enum Addend<'a> {
    None,
    /// It has the output's layout and type.
    Matrix(&'a Matrix),
    /// The output's present values.
    Output,
}

pub struct Epilogue<'a> {
    pub scale: f32,
    pub bias: Option<&'a Matrix>,
    pub activation: Option<Activation>,
    pub dropout: Dropout,
    pub addend: Addend<'a>,
    pub addend_scale: f32,
}

impl Default for Epilogue<'_> {
    fn default() -> Self {
        let (dropout, addend) = (Dropout::default(), Addend::None);
        Self { scale: 1.0, bias: None, activation: None, dropout, addend, addend_scale: 1.0 }
    }
}

/// The steps are run-time flags, so that one compiled kernel serves every layer.
#[derive(CubeType, CubeLaunch)]
pub(super) struct EpilogueOptions {
    flags: u32,
    scale: f32,
    addend_scale: f32,
    output_stride: usize,
    dropout: DropoutMask,
}

impl Epilogue<'_> {
    /// The bias, the addend and the options. `placeholder` is bound for a buffer that is not read.
    pub(super) fn to_arguments(
        &self,
        output: &Matrix,
        placeholder: &Matrix,
    ) -> (BufferArg, BufferArg, EpilogueOptionsLaunch) {
        let (addend_flag, addend) = match self.addend {
            Addend::None => (0, placeholder),
            Addend::Output => (ADDS_OUTPUT, placeholder),
            Addend::Matrix(addend) => {
                let get_layout = |of: &Matrix| (of.get_shape(), of.row_stride, of.data_type);
                assert_eq!(get_layout(addend), get_layout(output));
                (ADDS_MATRIX, addend)
            }
        };
        assert!(self.bias.is_none_or(|bias| bias.count_elements() == output.row_stride));
        let activation_flag = match self.activation {
            None => 0,
            Some(Activation::Relu) => HAS_RELU,
            Some(Activation::Gelu) => HAS_GELU,
            Some(other) => unreachable!("{other:?} has a kernel of its own"),
        };
        let options = EpilogueOptionsLaunch::new(
            addend_flag | activation_flag | self.bias.map_or(0, |_| HAS_BIAS),
            self.scale,
            self.addend_scale,
            output.row_stride,
            to_mask(self.dropout),
        );
        let bias = self.bias.unwrap_or(placeholder);
        (bias.to_strided_argument(), addend.to_strided_argument(), options)
    }
}

/// Finishes and stores the `N` sums that start at `row` and `column` of the output.
#[cube]
pub(super) fn store_output<O: Float, N: Size>(
    sums: Vector<f32, N>,
    row: usize,
    column: usize,
    bias: &[Vector<f32, N>],
    addend: &[Vector<O, N>],
    output: &mut [Vector<O, N>],
    options: &EpilogueOptions,
) {
    let vector_size = sums.vector_size();
    let mut value = sums * Vector::new(options.scale);
    if options.flags & HAS_BIAS != 0 {
        value += bias[column / vector_size];
    }
    if options.flags & HAS_RELU != 0 {
        value = max(value, Vector::new(0.0f32));
    }
    if options.flags & HAS_GELU != 0 {
        let error_function = Vector::erf(value * Vector::new(FRAC_1_SQRT_2));
        value *= (error_function + Vector::new(1.0f32)) * Vector::new(0.5f32);
    }
    if options.dropout.threshold != 0 {
        let mut factors = Vector::<f32, N>::new(0.0f32);
        #[unroll]
        for lane in 0..vector_size {
            factors.insert(lane, compute_dropout_factor(&options.dropout, row, column + lane));
        }
        value *= factors;
    }
    let index = (row * options.output_stride + column) / vector_size;
    if options.flags & ADDS_MATRIX != 0 {
        value += Vector::<f32, N>::cast_from(addend[index]) * Vector::new(options.addend_scale);
    }
    if options.flags & ADDS_OUTPUT != 0 {
        value += Vector::<f32, N>::cast_from(output[index]);
    }
    output[index] = Vector::cast_from(value);
}
