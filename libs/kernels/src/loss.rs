//! The training loss on rows of logits, with its gradient.

use fearless_simd::prelude::*;

use crate::parallel::{count_items_per_task, run_tasks};
use crate::simd::{self, vectorized};
use crate::softmax::exponentiate;

#[derive(Clone, Copy)]
pub struct Loss {
    /// Rows with this label add nothing.
    pub ignore_index: u32,
    /// The label keeps `1 - label_smoothing` of the target distribution, and the other tokens share the rest.
    pub label_smoothing: f32,
    /// If positive, rows 2N and 2N + 1 predict one label, and the mean of the two KL divergences between
    /// them is added with this weight (R-Drop).
    pub rdrop_alpha: f32,
    /// The factor on the sum over rows.
    pub weight: f32,
}

impl Loss {
    /// The consecutive rows that predict one label.
    pub fn count_copies(self) -> usize {
        1 + usize::from(self.rdrop_alpha > 0.0)
    }

    /// The target distribution's mass on every token, and its further mass on the label.
    pub fn split_mass(self, vocab_size: usize) -> [f32; 2] {
        let uniform_mass = self.label_smoothing / (vocab_size - 1) as f32;
        [uniform_mass, 1.0 - self.label_smoothing - uniform_mass]
    }

    /// Returns the loss, and replaces `logits` by its gradient. Each label has [`Self::count_copies`] rows.
    pub fn compute(self, logits: &mut [f32], labels: &[u32]) -> f32 {
        let (group_length, count) =
            (logits.len() / labels.len(), count_items_per_task(labels.len()));
        let mut losses = vec![0.0; labels.len()];
        let tasks = logits.chunks_mut(count * group_length).zip(labels.chunks(count));
        run_tasks(tasks.zip(losses.chunks_mut(count)), |((logits, labels), losses)| {
            let mut differences = Vec::new();
            vectorized!(simd => {
                for ((rows, &label), loss) in logits.chunks_exact_mut(group_length).zip(labels).zip(losses) {
                    let weight = if label == self.ignore_index { 0.0 } else { self.weight };
                    let (options, label) = (Self { weight, ..self }, label as usize);
                    *loss = match self.count_copies() {
                        1 => options.compute_for_row(simd, rows, label),
                        _ => options.compute_for_pair(simd, rows, label, &mut differences),
                    };
                }
            });
        });
        losses.into_iter().sum()
    }

    /// Returns the cross-entropy and the sum of the row, which now holds unnormalised probabilities.
    #[inline(always)]
    fn exponentiate_row<S: Simd>(self, simd: S, row: &mut [f32], label: usize) -> [f32; 2] {
        let [uniform_mass, label_mass] = self.split_mass(row.len());
        let expected = label_mass * row[label] + uniform_mass * simd::sum(simd, row);
        let largest = simd::max(simd, row);
        let total = exponentiate(simd, row, largest, 1.0);
        [largest + total.ln() - expected, total]
    }

    #[inline(always)]
    fn compute_for_row<S: Simd>(self, simd: S, row: &mut [f32], label: usize) -> f32 {
        let [uniform_mass, label_mass] = self.split_mass(row.len());
        let [cross_entropy, total] = self.exponentiate_row(simd, row, label);
        let (scale, shift) = (self.weight / total, self.weight * uniform_mass);
        for value in row.iter_mut() {
            *value = *value * scale - shift;
        }
        row[label] -= self.weight * label_mass;
        self.weight * cross_entropy
    }

    /// With d the difference of the logits, the two divergences sum to `E_p[d] - E_q[d]`.
    #[inline(always)]
    fn compute_for_pair<S: Simd>(
        self,
        simd: S,
        rows: &mut [f32],
        label: usize,
        differences: &mut Vec<f32>,
    ) -> f32 {
        let (first, second) = rows.split_at_mut(rows.len() / 2);
        differences.resize(first.len(), 0.0);
        for ((difference, first), second) in differences.iter_mut().zip(&*first).zip(&*second) {
            *difference = first - second;
        }
        let [first_loss, first_total] = self.exponentiate_row(simd, first, label);
        let [second_loss, second_total] = self.exponentiate_row(simd, second, label);
        let first_mean = simd::dot(simd, first, differences) / first_total;
        let second_mean = simd::dot(simd, second, differences) / second_total;

        let [uniform_mass, label_mass] =
            self.split_mass(first.len()).map(|mass| mass * self.weight);
        let (first_scale, second_scale) = (self.weight / first_total, self.weight / second_total);
        let alpha = self.rdrop_alpha / 2.0;
        for ((first, second), d) in first.iter_mut().zip(second.iter_mut()).zip(&*differences) {
            let (p, q) = (*first * first_scale, *second * second_scale);
            *first = p - uniform_mass + alpha * (p * (d - first_mean) + p - q);
            *second = q - uniform_mass + alpha * (q * (second_mean - d) + q - p);
        }
        first[label] -= label_mass;
        second[label] -= label_mass;
        self.weight * (first_loss + second_loss + alpha * (first_mean - second_mean))
    }
}
