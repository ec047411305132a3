//! A row-major matrix in GPU memory.

use cubecl::client::Client;
use cubecl::ir::{ElemType, FloatKind, UIntKind};
use cubecl::prelude::*;
use cubecl::server::Handle;

use crate::launch::{CUBE_SIZE, count_cubes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataType {
    F32,
    Bf16,
    F16,
    U32,
}

impl DataType {
    pub(crate) fn get_size(self) -> usize {
        if matches!(self, Self::Bf16 | Self::F16) { 2 } else { 4 }
    }

    pub fn is_supported(self, client: &Client) -> bool {
        client.features().supports_type(self.to_element())
    }

    pub(crate) fn to_element(self) -> ElemType {
        match self {
            Self::F32 => ElemType::Float(FloatKind::F32),
            Self::Bf16 => ElemType::Float(FloatKind::BF16),
            Self::F16 => ElemType::Float(FloatKind::F16),
            Self::U32 => ElemType::UInt(UIntKind::U32),
        }
    }
}

/// Clones share their memory. The buffer holds `row_count * row_stride` elements.
#[derive(Clone)]
pub struct Matrix {
    pub client: Client,
    pub handle: Handle,
    pub row_count: usize,
    pub column_count: usize,
    /// Only [`gemm`](crate::gemm) and [`softmax`](crate::softmax) accept more than `column_count`.
    pub row_stride: usize,
    pub data_type: DataType,
}

impl Matrix {
    /// An uninitialised contiguous matrix.
    pub fn allocate(client: &Client, shape: [usize; 2], data_type: DataType) -> Self {
        let handle = client.empty(shape[0] * shape[1] * data_type.get_size());
        Self::from_handle(client, handle, shape, data_type)
    }

    /// An uninitialised contiguous matrix of the same shape.
    pub fn allocate_like(&self, data_type: DataType) -> Self {
        Self::allocate(&self.client, self.get_shape(), data_type)
    }

    pub fn allocate_zeros(client: &Client, shape: [usize; 2]) -> Self {
        let zeros = Self::allocate(client, shape, DataType::F32);
        zeros.fill_with_zeros();
        zeros
    }

    pub(crate) fn fill_with_zeros(&self) {
        assert_eq!(self.data_type, DataType::F32);
        // SAFETY: the kernel checks its index against the length.
        unsafe {
            fill_zeros_kernel::launch_unchecked(
                &self.client,
                count_cubes(self.count_elements(), CUBE_SIZE),
                CubeDim::new_1d(CUBE_SIZE as u32),
                self.to_argument(),
            );
        }
    }

    /// Waits for the device, and returns the elements of this fp32 matrix.
    pub fn read_values(&self) -> Vec<f32> {
        assert_eq!(self.data_type, DataType::F32);
        let bytes =
            self.client.read_one(self.handle.clone()).unwrap_or_else(|error| panic!("{error}"));
        bytemuck::pod_collect_to_vec(&bytes[..4 * self.count_elements()])
    }

    pub fn write_values(&self, values: Vec<f32>) {
        assert_eq!((self.data_type, self.count_elements()), (DataType::F32, values.len()));
        self.client.write(&self.handle, cubecl::bytes::Bytes::from_elems(values));
    }

    /// The rows of all `parts`, if there are any.
    pub fn concatenate(mut parts: Vec<Self>) -> Option<Self> {
        let [first, _, ..] = &parts[..] else { return parts.pop() };
        let shape = [parts.iter().map(|part| part.row_count).sum(), first.column_count];
        let (output, mut offset) = (Self::allocate(&first.client, shape, first.data_type), 0);
        for part in &parts {
            part.copy_to_offset(&output, offset);
            offset += part.count_elements();
        }
        Some(output)
    }

    /// A row vector of `indices`.
    pub fn upload_indices(client: &Client, indices: &[u32]) -> Self {
        let handle = client.create_from_slice(bytemuck::cast_slice(indices));
        Self::from_handle(client, handle, [1, indices.len()], DataType::U32)
    }

    pub fn from_handle(
        client: &Client,
        handle: Handle,
        shape: [usize; 2],
        data_type: DataType,
    ) -> Self {
        let [row_count, column_count] = shape;
        let client = client.clone();
        Self { client, handle, row_count, column_count, row_stride: column_count, data_type }
    }

    pub fn get_shape(&self) -> [usize; 2] {
        [self.row_count, self.column_count]
    }

    pub fn count_elements(&self) -> usize {
        self.row_count * self.row_stride
    }

    /// The elements from `offset` on, as a matrix of `shape`. The offset in bytes must be a multiple
    /// of the device's buffer alignment.
    pub fn create_view(&self, offset: usize, shape: [usize; 2]) -> Self {
        let element_size = self.data_type.get_size();
        let handle = self.handle.clone().offset_start((offset * element_size) as u64);
        let excess = handle.size_in_used() - (shape[0] * shape[1] * element_size) as u64;
        Self::from_handle(&self.client, handle.offset_end(excess), shape, self.data_type)
    }

    /// This matrix if it has `data_type`, and otherwise a converted copy.
    pub fn cast(self, data_type: DataType) -> Self {
        if self.data_type == data_type {
            return self;
        }
        let output = self.allocate_like(data_type);
        self.copy_to(&output);
        output
    }

    /// Copies the elements to the start of `output`, converting their type.
    pub fn copy_to(&self, output: &Self) {
        self.copy_to_offset(output, 0);
    }

    pub(crate) fn copy_to_offset(&self, output: &Self, offset: usize) {
        assert!(offset + self.count_elements() <= output.count_elements());
        // SAFETY: the kernel checks its index against the input's length, which fits in `output`.
        unsafe {
            copy_kernel::launch_unchecked(
                &self.client,
                count_cubes(self.count_elements(), CUBE_SIZE),
                CubeDim::new_1d(CUBE_SIZE as u32),
                self.to_argument(),
                output.to_argument(),
                offset,
                [self.data_type.to_element(), output.data_type.to_element()],
            );
        }
    }

    /// The argument of a kernel that reads this matrix as contiguous.
    pub(crate) fn to_argument(&self) -> BufferArg {
        assert_eq!(self.row_stride, self.column_count, "the kernel needs a contiguous matrix");
        self.to_strided_argument()
    }

    pub(crate) fn to_strided_argument(&self) -> BufferArg {
        // SAFETY: the buffer holds this many elements.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.count_elements()) }
    }
}

#[cube(launch_unchecked)]
fn fill_zeros_kernel(output: &mut [f32]) {
    if ABSOLUTE_POS < output.len() {
        output[ABSOLUTE_POS] = 0.0;
    }
}

#[cube(launch_unchecked)]
fn copy_kernel<I: Float, O: Float>(
    input: &[I],
    output: &mut [O],
    offset: usize,
    #[define(I, O)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS < input.len() {
        output[offset + ABSOLUTE_POS] = O::cast_from(input[ABSOLUTE_POS]);
    }
}
