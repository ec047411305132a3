//! The sublayers of a Transformer. All take and return `[rows, dim]`, with sentences packed end to end.

use std::cell::Cell;

use crate::lora::ADAPTER_NAMES;
use crate::ops::{
    self, Activation, Affine, Ancestry, AttentionHeads, AttentionInput, AttentionLayout, Dropout,
    Epilogue, Indices, KvCache, Matrix, OutputType,
};
use crate::parameters::{Init, ParameterScope};
use crate::{Lora, NormPosition, Variant};

/// What the sublayers of one model have in common.
#[derive(Clone, Copy)]
pub struct LayerConfig {
    pub dim: usize,
    pub head_count: usize,
    pub ffn_dim: usize,
    pub norm: NormPosition,
    pub variant: Variant,
    pub lora: Option<Lora>,
}

/// The dropout of one pass through a model. Each use draws the next seed.
#[derive(Default)]
pub struct DropoutState {
    pub rate: f32,
    pub attention_rate: f32,
    pub state: Cell<u64>,
    /// The row of the masks that the first row of the current stack's input has.
    pub first_row: Cell<usize>,
}

impl DropoutState {
    pub fn draw_dropout(&self) -> Dropout {
        self.draw_mask(self.rate, 1)
    }

    fn draw_mask(&self, rate: f32, rows_per_token: usize) -> Dropout {
        self.state.update(|state| state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
        Dropout { rate, seed: (self.state.get() >> 32) as u32 }
            .skip_rows(self.first_row.get() * rows_per_token)
    }
}

struct Linear {
    parameters: Affine,
    /// LoRA's two matrices, and the scale of their product.
    adapter: Option<([Affine; 2], f32)>,
}

impl Linear {
    /// With PyTorch's default initialisation. `shape` is `[out_features, in_features]`.
    fn new(scope: ParameterScope, config: LayerConfig, shape: [usize; 2]) -> Self {
        let init = get_default_init(shape[1]);
        Self::with_init(scope, config, shape, init, init)
    }

    fn with_init(
        mut scope: ParameterScope,
        config: LayerConfig,
        shape: [usize; 2],
        weight: Init,
        bias: Init,
    ) -> Self {
        let parameters = Affine {
            weight: scope.get_parameter("weight", &shape, weight),
            bias: config.variant.has_biases.then(|| scope.get_parameter("bias", &shape[..1], bias)),
        };
        let adapter = config.lora.map(|lora| {
            let down = scope.get_parameter(
                ADAPTER_NAMES[0],
                &[lora.rank, shape[1]],
                get_default_init(shape[1]),
            );
            let up =
                scope.get_parameter(ADAPTER_NAMES[1], &[shape[0], lora.rank], Init::Constant(0.0));
            ([down, up].map(|weight| Affine { weight, bias: None }), lora.get_scale())
        });
        Self { parameters, adapter }
    }

    fn forward(&self, x: Matrix) -> Matrix {
        self.forward_with(x, Epilogue::default(), None)
    }

    /// With an adapter, `epilogue` must have no activation: it is applied to each term of a sum.
    fn forward_with(&self, x: Matrix, epilogue: Epilogue, residual: Option<Matrix>) -> Matrix {
        let Some(([down, up], scale)) = &self.adapter else {
            return ops::linear(x, &self.parameters, epilogue, residual);
        };
        let output = ops::linear(x.clone(), &self.parameters, epilogue, residual);
        let hidden = ops::linear(x, down, Epilogue::default(), None);
        let hidden = if *scale == 1.0 { hidden } else { hidden * *scale };
        ops::linear(hidden, up, epilogue, Some(output))
    }
}

fn get_default_init(in_features: usize) -> Init {
    Init::Uniform((in_features as f32).sqrt().recip())
}

pub struct LayerNorm {
    parameters: Affine,
    epsilon: f32,
}

impl LayerNorm {
    pub fn new(mut scope: ParameterScope, config: LayerConfig) -> Self {
        let parameters = Affine {
            weight: scope.get_parameter("weight", &[config.dim], Init::Constant(1.0)),
            bias: config
                .variant
                .has_biases
                .then(|| scope.get_parameter("bias", &[config.dim], Init::Constant(0.0))),
        };
        Self { parameters, epsilon: config.variant.epsilon }
    }

    pub fn forward(&self, x: Matrix, output_type: OutputType) -> Matrix {
        ops::layer_norm(x, &self.parameters, self.epsilon, output_type)
    }
}

/// What wraps every sublayer: its norm, its output projection, dropout and the residual sum.
struct Residual {
    norm: LayerNorm,
    norm_position: NormPosition,
    output: Linear,
}

impl Residual {
    fn new(mut scope: ParameterScope, config: LayerConfig, output: Linear) -> Self {
        Self {
            norm: LayerNorm::new(scope.push_prefix("norm"), config),
            norm_position: config.norm,
            output,
        }
    }

    fn prepare_input(&self, x: &Matrix) -> Matrix {
        match self.norm_position {
            NormPosition::Pre => self.norm.forward(x.clone(), OutputType::Operand),
            NormPosition::Post => x.clone(),
        }
    }

    fn add_output(&self, x: Matrix, hidden: Matrix, dropout: &DropoutState) -> Matrix {
        let epilogue = Epilogue {
            activation: None,
            dropout: dropout.draw_dropout(),
            output_type: OutputType::Fp32,
        };
        let sum = self.output.forward_with(hidden, epilogue, Some(x));
        match self.norm_position {
            NormPosition::Pre => sum,
            NormPosition::Post => self.norm.forward(sum, OutputType::Fp32),
        }
    }
}

pub struct FeedForward {
    input: Linear,
    activation: Activation,
    is_gated: bool,
    residual: Residual,
}

impl FeedForward {
    pub fn new(mut scope: ParameterScope, config: LayerConfig) -> Self {
        let Variant { activation, is_gated, .. } = config.variant;
        let input_width = config.ffn_dim * (1 + usize::from(is_gated));
        let input = Linear::new(scope.push_prefix("input"), config, [input_width, config.dim]);
        let output = Linear::new(scope.push_prefix("output"), config, [config.dim, config.ffn_dim]);
        Self { input, activation, is_gated, residual: Residual::new(scope, config, output) }
    }

    pub fn forward(&self, x: Matrix, dropout: &DropoutState) -> Matrix {
        let input = self.residual.prepare_input(&x);
        let is_fused = !self.is_gated
            && self.input.adapter.is_none()
            && (self.activation == Activation::Relu
                || self.activation == Activation::Gelu && !x.is_autodiff());
        let hidden = if is_fused {
            let epilogue = Epilogue { activation: Some(self.activation), ..Epilogue::default() };
            self.input.forward_with(input, epilogue, None)
        } else {
            ops::activate(self.input.forward(input), self.activation, self.is_gated)
        };
        self.residual.add_output(x, hidden, dropout)
    }
}

/// Each row's position in its sentence, with any table that attention applies to it.
#[derive(Clone, Copy)]
pub struct AttentionPositions<'a> {
    pub positions: &'a Indices,
    pub angles: Option<&'a Matrix>,
    pub relative_bias: Option<&'a Matrix>,
}

impl AttentionPositions<'_> {
    fn apply_rotary_embedding(self, x: Matrix, head_count: usize) -> Matrix {
        match self.angles {
            Some(angles) => ops::apply_rotary_embedding(x, self.positions, angles, head_count),
            None => x,
        }
    }
}

pub struct Attention {
    query: Linear,
    /// Keys and values together: `[dim] -> [2 * dim]`.
    key_value: Linear,
    head_count: usize,
    scale: f32,
    residual: Residual,
}

impl Attention {
    pub fn new(mut scope: ParameterScope, config: LayerConfig) -> Self {
        let LayerConfig { dim, head_count, .. } = config;
        let head_size = config.variant.head_size.unwrap_or(dim / head_count);
        let width = head_count * head_size;
        let scale =
            if config.variant.scales_attention { (head_size as f32).sqrt().recip() } else { 1.0 };
        // Xavier's bound, with fairseq's gain of 1 / sqrt(2) on the input projections.
        let uniform = |gain: f32| Init::Uniform((gain / dim as f32).sqrt());
        let query = Linear::with_init(
            scope.push_prefix("query"),
            config,
            [width, dim],
            uniform(1.5),
            uniform(1.0),
        );
        let key_value = Linear::with_init(
            scope.push_prefix("key_value"),
            config,
            [2 * width, dim],
            uniform(1.5),
            uniform(1.0),
        );
        let output = Linear::with_init(
            scope.push_prefix("output"),
            config,
            [dim, width],
            uniform(3.0),
            Init::Constant(0.0),
        );
        Self { query, key_value, head_count, scale, residual: Residual::new(scope, config, output) }
    }

    fn get_heads(&self, encoding: AttentionPositions) -> AttentionHeads {
        let relative_bias = encoding.relative_bias.cloned();
        AttentionHeads { count: self.head_count, scale: self.scale, relative_bias }
    }

    pub fn forward_self_attention(
        &self,
        x: Matrix,
        encoding: AttentionPositions,
        layout: &AttentionLayout,
        dropout: &DropoutState,
    ) -> Matrix {
        let (queries, key_values) = self.project_input(&x, encoding);
        self.attend(x, [queries, key_values], encoding, layout, dropout)
    }

    /// Self-attention for the newest token of each hypothesis, over the cached ones before it.
    pub fn forward_cached(
        &self,
        x: Matrix,
        encoding: AttentionPositions,
        cache: &mut KvCache,
        ancestry: &Ancestry,
    ) -> Matrix {
        let (queries, key_values) = self.project_input(&x, encoding);
        let hidden = ops::get_kernels(&x).cached_attention(
            queries,
            key_values,
            cache,
            ancestry,
            &self.get_heads(encoding),
        );
        self.residual.add_output(x, hidden, &DropoutState::default())
    }

    /// `key_values` is from [`Self::project_key_values`].
    pub fn forward_cross_attention(
        &self,
        x: Matrix,
        encoding: AttentionPositions,
        key_values: Matrix,
        layout: &AttentionLayout,
        dropout: &DropoutState,
    ) -> Matrix {
        let queries = self.project_queries(self.residual.prepare_input(&x), encoding);
        self.attend(x, [queries, key_values], encoding, layout, dropout)
    }

    /// As [`Self::forward_cross_attention`], for the newest token of each hypothesis.
    pub fn forward_cached_cross_attention(
        &self,
        x: Matrix,
        encoding: AttentionPositions,
        key_values: Matrix,
        layout: &AttentionLayout,
        cache: &mut KvCache,
    ) -> Matrix {
        let queries = self.project_queries(self.residual.prepare_input(&x), encoding);
        let (layout, heads, dropout) =
            (layout.clone(), self.get_heads(encoding), Dropout::default());
        let input = AttentionInput { queries, key_values, layout, heads, dropout };
        let hidden = ops::get_kernels(&x).cached_cross_attention(&input, cache);
        self.residual.add_output(x, hidden, &DropoutState::default())
    }

    pub fn project_key_values(&self, x: Matrix, encoding: AttentionPositions) -> Matrix {
        encoding.apply_rotary_embedding(self.key_value.forward(x), self.head_count)
    }

    fn project_queries(&self, x: Matrix, encoding: AttentionPositions) -> Matrix {
        encoding.apply_rotary_embedding(self.query.forward(x), self.head_count)
    }

    fn project_input(&self, x: &Matrix, encoding: AttentionPositions) -> (Matrix, Matrix) {
        let x = self.residual.prepare_input(x);
        (self.project_queries(x.clone(), encoding), self.project_key_values(x, encoding))
    }

    fn attend(
        &self,
        x: Matrix,
        [queries, key_values]: [Matrix; 2],
        encoding: AttentionPositions,
        layout: &AttentionLayout,
        dropout: &DropoutState,
    ) -> Matrix {
        let attention_dropout = dropout.draw_mask(dropout.attention_rate, self.head_count);
        let hidden = ops::varlen_attention(
            queries,
            key_values,
            layout,
            self.get_heads(encoding),
            attention_dropout,
        );
        self.residual.add_output(x, hidden, dropout)
    }
}

pub struct EncoderLayer {
    pub attention: Attention,
    pub feed_forward: FeedForward,
}

impl EncoderLayer {
    pub fn new(mut scope: ParameterScope, config: LayerConfig) -> Self {
        let attention = Attention::new(scope.push_prefix("attention"), config);
        Self {
            attention,
            feed_forward: FeedForward::new(scope.push_prefix("feed_forward"), config),
        }
    }

    pub fn forward(
        &self,
        x: Matrix,
        encoding: AttentionPositions,
        layout: &AttentionLayout,
        dropout: &DropoutState,
    ) -> Matrix {
        self.feed_forward
            .forward(self.attention.forward_self_attention(x, encoding, layout, dropout), dropout)
    }
}
