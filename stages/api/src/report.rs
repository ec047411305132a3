//! What a kind contributes to the HTML report, which renders these declarations and knows no kinds.

pub const CURVE_FILE_NAME: &str = "curve.csv";
pub const TENSORBOARD_DIRECTORY_NAME: &str = "tensorboard";

/// Each variant states what the report reads from a kind that declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportSection {
    /// Training and validation loss by step, from the result's `curve.csv`, whose columns are `step`,
    /// `train_loss` and `valid_loss`. Until there is a result, that file is in the monitoring directory.
    /// Event files are in `tensorboard/`, in that directory and then in the details directory.
    LearningCurve,
    /// A results table over several systems, from the part `json`, in `compare`'s format.
    Comparison,
    /// The metric scores of the field `input` against the field `reference`, in `score`'s format.
    Scores,
    /// The trials of a search over reranking weights, from `trials.csv`, in `tune`'s format.
    TuningTrials,
    /// Tables that analyse several systems' outputs, from the part `json`, in `analyze`'s format.
    Analysis,
    /// The distribution of the part `scores`, which holds one number a line.
    ScoreHistogram,
    /// The band from the field `min` to the field `max`, on the histogram of the field `scores`.
    /// The metric `min_kept_score` replaces `min`. Sample rows come from the field `input`.
    Threshold,
    /// The result translates the input in the field `source_field`.
    Translation { source_field: &'static str },
    /// The result translates the same source as the input in the field `nbest_field`.
    Reranking { nbest_field: &'static str },
}
