//! Stages that clean, select and mix corpora.
//! Each kind is one module. `filter` holds the streaming that the filters share.

mod apertium;
mod concat;
mod cut;
mod dedup;
mod filter;
mod join;
mod language_filter;
mod noise_filter;
mod pair;
mod ratio_filter;
mod replace;
mod select;
mod split;
mod tags;
mod threshold;

use torna_stage::Kind;

pub fn list_kinds() -> Vec<Kind> {
    vec![
        Kind::of::<dedup::Dedup>(),
        Kind::of::<ratio_filter::RatioFilter>(),
        Kind::of::<noise_filter::NoiseFilter>(),
        Kind::of::<language_filter::LanguageFilter>(),
        Kind::of::<threshold::Threshold>(),
        Kind::of::<select::Select>(),
        Kind::of::<split::Split>(),
        Kind::of::<concat::Concat>(),
        Kind::of::<pair::Pair>(),
        Kind::of::<join::Join>(),
        Kind::of::<cut::Cut>(),
        Kind::of::<replace::Replace>(),
        Kind::of::<apertium::Apertium>(),
    ]
}
