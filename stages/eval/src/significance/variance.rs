//! Student's t for an estimate whose variance has a component from seeds and one from lines.
//! Each component takes its own quantile (Banerjee's method). Satterthwaite's single degrees of freedom
//! would rise whenever two or three seeds agree by chance, and then reject too often.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{ALPHA, SCORE_TOLERANCE};

const BISECTION_STEPS: usize = 24;

/// An estimate of a variance.
#[derive(Clone, Copy)]
pub struct Component {
    pub variance: f64,
    pub degrees_of_freedom: f64,
}

impl Component {
    fn get_distribution(self) -> StudentsT {
        StudentsT::new(0.0, 1.0, self.degrees_of_freedom)
            .expect("the degrees of freedom are positive")
    }

    /// The squared half-width of the interval that this component alone would give.
    pub fn compute_squared_half_width(self) -> f64 {
        self.get_distribution().inverse_cdf(1.0 - ALPHA / 2.0).powi(2) * self.variance
    }

    /// The two-sided p-value of the nonzero `difference` against this component alone.
    fn compute_p_value(self, difference: f64) -> f64 {
        if self.variance > 0.0 {
            2.0 * self.get_distribution().sf(difference.abs() / self.variance.sqrt())
        } else {
            0.0
        }
    }
}

/// The variance of a mean over seeds, or of a difference of such means.
#[derive(Clone, Copy)]
pub struct VarianceComponents {
    /// From the spread of the runs' scores.
    pub seeds: Component,
    /// From sampling the test set, with the runs held fixed.
    pub lines: Component,
    /// The variance from the seed-by-line interaction, which both other components include.
    pub interaction: f64,
}

impl VarianceComponents {
    fn get_lines_without_interaction(self) -> Component {
        Component { variance: (self.lines.variance - self.interaction).max(0.0), ..self.lines }
    }

    /// Half the width of the 95% interval, which is at least that from `lines` alone.
    pub fn compute_half_width(self) -> f64 {
        let combined = self.seeds.compute_squared_half_width()
            + self.get_lines_without_interaction().compute_squared_half_width();
        combined.max(self.lines.compute_squared_half_width()).sqrt()
    }

    /// The significance level at which the interval around `difference` ends at zero.
    pub fn compute_p_value(self, difference: f64) -> f64 {
        if difference.abs() < SCORE_TOLERANCE {
            return 1.0;
        }
        // At that level the components' half-widths are `difference` times the sine and the cosine of
        // one angle, so it is found where their p-values are equal.
        let lines = self.get_lines_without_interaction();
        let compute_p_values = |angle: f64| {
            (
                self.seeds.compute_p_value(difference * angle.sin()),
                lines.compute_p_value(difference * angle.cos()),
            )
        };
        let (mut low, mut high) = (0.0, std::f64::consts::FRAC_PI_2);
        for _ in 0..BISECTION_STEPS {
            let middle = f64::midpoint(low, high);
            let (seeds_p_value, lines_p_value) = compute_p_values(middle);
            *(if seeds_p_value > lines_p_value { &mut low } else { &mut high }) = middle;
        }
        let combined = compute_p_values(high).0.max(compute_p_values(low).1);
        combined.max(self.lines.compute_p_value(difference))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_components(seed_variance: f64, line_variance: f64) -> VarianceComponents {
        VarianceComponents {
            seeds: Component { variance: seed_variance, degrees_of_freedom: 2.0 },
            lines: Component { variance: line_variance, degrees_of_freedom: 1000.0 },
            interaction: 0.0,
        }
    }

    #[test]
    fn the_interval_has_students_quantiles_and_ends_where_p_is_alpha() {
        let (seed_quantile, line_quantile) = (4.302_653_f64, 1.962_339_f64);
        for (seed_variance, line_variance) in [(1.0, 0.0), (0.0, 1.0), (4.0, 1.0), (0.01, 9.0)] {
            let components = build_components(seed_variance, line_variance);
            let expected = (seed_quantile.powi(2) * seed_variance
                + line_quantile.powi(2) * line_variance)
                .sqrt();
            assert!((components.compute_half_width() - expected).abs() < 1e-5);
            assert!((components.compute_p_value(-expected) - ALPHA).abs() < 1e-5);
            assert_eq!(components.compute_p_value(0.0), 1.0);
        }
    }
}
