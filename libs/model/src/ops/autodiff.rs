//! Enters a fused operation in Burn's autodiff graph, given its forward and backward passes.

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend, DispatchKindConversion, DispatchTensor, Flex};

use super::Matrix;

/// The gradient of each input that has one.
type InputGradients<const N: usize> = [Option<Matrix>; N];
type BackwardPass<const N: usize> =
    Box<dyn FnOnce(Matrix, Option<Matrix>) -> InputGradients<N> + Send>;

/// `forward` takes the inputs without autodiff. It returns the output, and a function from the
/// output's gradient to the inputs'.
pub fn record<const N: usize, F>(
    inputs: [Matrix; N],
    forward: impl FnOnce([Matrix; N]) -> (Matrix, F),
) -> Matrix
where
    F: FnOnce(Matrix) -> InputGradients<N> + Send + 'static,
{
    dispatch(inputs, false, |inputs| {
        let (output, backward) = forward(inputs);
        (output, move |gradient, _| backward(gradient))
    })
}

/// As [`record`]. The backward pass also takes the first input's gradient so far, and must include
/// it in its result, which saves a pass over memory.
pub fn record_accumulating<const N: usize, F>(
    inputs: [Matrix; N],
    forward: impl FnOnce([Matrix; N]) -> (Matrix, F),
) -> Matrix
where
    F: FnOnce(Matrix, Option<Matrix>) -> InputGradients<N> + Send + 'static,
{
    dispatch(inputs, true, forward)
}

fn dispatch<const N: usize, F>(
    inputs: [Matrix; N],
    accumulates: bool,
    forward: impl FnOnce([Matrix; N]) -> (Matrix, F),
) -> Matrix
where
    F: FnOnce(Matrix, Option<Matrix>) -> InputGradients<N> + Send + 'static,
{
    if !inputs[0].is_autodiff() {
        return forward(inputs).0;
    }
    let forward = |inputs| {
        let (output, backward) = forward(inputs);
        (output, Box::new(backward) as BackwardPass<N>)
    };
    #[cfg(feature = "gpu")]
    if super::gpu::is_on_gpu(&inputs[0]) {
        return record_on::<burn::backend::Cube, N>(inputs, accumulates, forward);
    }
    record_on::<Flex, N>(inputs, accumulates, forward)
}

fn record_on<B: Backend, const N: usize>(
    inputs: [Matrix; N],
    accumulates: bool,
    forward: impl FnOnce([Matrix; N]) -> (Matrix, BackwardPass<N>),
) -> Matrix
where
    DispatchTensor: DispatchKindConversion<B> + DispatchKindConversion<Autodiff<B>>,
{
    let inputs = inputs.map(to_primitive::<Autodiff<B>>);
    let accumulator = accumulates.then(|| inputs[0].clone());
    let guards = inputs.each_ref().map(|input| input.node());
    let (output, backward) =
        forward(inputs.map(|input| Matrix::from_primitive::<B>(input.into_primitive())));
    let (step, output) = (FusedStep::<B, N> { backward, accumulator }, to_primitive::<B>(output));
    Matrix::from_primitive::<Autodiff<B>>(
        match step.prepare::<NoCheckpointing>(guards).compute_bound().stateful() {
            OpsKind::Tracked(step) => step.finish((), output),
            OpsKind::UnTracked(step) => step.finish(output),
        },
    )
}

pub fn to_primitive<B: Backend>(matrix: Matrix) -> FloatTensor<B>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    matrix.try_into_primitive::<B>().expect("an operation's inputs are on one device")
}

struct FusedStep<B: Backend, const N: usize> {
    backward: BackwardPass<N>,
    /// The input whose gradient so far `backward` takes.
    accumulator: Option<FloatTensor<Autodiff<B>>>,
}

impl<B: Backend, const N: usize> std::fmt::Debug for FusedStep<B, N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a fused step with {N} inputs")
    }
}

impl<B: Backend, const N: usize> Backward<B, N> for FusedStep<B, N>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let output_gradient = Matrix::from_primitive::<B>(gradients.consume::<B>(&ops.node));
        let accumulated = self.accumulator.and_then(|input| gradients.remove::<B>(&input));
        let results =
            (self.backward)(output_gradient, accumulated.map(Matrix::from_primitive::<B>));
        for (parent, gradient) in ops.parents.into_iter().zip(results) {
            if let (Some(parent), Some(gradient)) = (parent, gradient) {
                gradients.register::<B>(parent.id, to_primitive::<B>(gradient));
            }
        }
    }
}
