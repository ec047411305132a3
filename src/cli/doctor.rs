//! `torna doctor`: the devices, formats and programs that this build can use here, and a check of each
//! GPU format against the CPU.

use anyhow::Result;
use itertools::Itertools;
use torna_neural::device::{
    Precision, compare_with_cpu, count_gpus, has_nccl, query_properties, run_on_device,
};
use torna_stage::Device;

use crate::cli::{self, EXIT_FAILURE, Exit};
use crate::terminal::format::table;

/// Each program that torna may start, and what needs it.
const PROGRAMS: [(&str, &str); 6] = [
    ("bash", "`command` and `apertium` stages"),
    ("apertium", "`apertium` stages"),
    ("mecab", "`tokenize: ja-mecab` and `ko-mecab`"),
    ("sbatch", "--executor slurm"),
    ("squeue", "--executor slurm"),
    ("scancel", "--executor slurm"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Only list what is available, and leave out the check of the GPU, which takes about a minute
    #[arg(long)]
    no_check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let gpu_count = count_gpus();
    let mut rows = vec![["torna".into(), env!("CARGO_PKG_VERSION").into()]];
    let thread_count = std::thread::available_parallelism().map_or(1, usize::from);
    rows.push([
        "CPU".into(),
        format!("{thread_count} threads, {}", describe_device(Device::Cpu, 0)),
    ]);
    match &gpu_count {
        Ok(count) => {
            rows.extend(
                (0..*count)
                    .map(|index| [format!("GPU {index}"), describe_device(Device::Gpu, index)]),
            );
            rows.extend((*count > 1).then(|| ["NCCL".into(), describe_nccl().into()]));
        }
        Err(reason) => rows.push(["GPU".into(), format!("none: {reason}")]),
    }
    rows.extend(PROGRAMS.map(|(name, purpose)| {
        let path = which::which(name).map(|path| path.display().to_string());
        [name.into(), path.unwrap_or_else(|_| format!("not on PATH; needed for {purpose}"))]
    }));
    cli::print(table(&rows))?;
    match gpu_count {
        Ok(count) if !args.no_check => check_gpus(count),
        _ => Ok(()),
    }
}

fn describe_device(device: Device, index: usize) -> String {
    query_properties(device, index).map_or_else(
        |reason| format!("not usable: {reason}"),
        |properties| {
            let formats = properties.compute_types.iter().map(|kind| kind.get_name()).join(", ");
            format!(
                "{}; {formats}; `precision: auto` is {}",
                properties.name,
                properties.default_type.get_name()
            )
        },
    )
}

fn describe_nccl() -> &'static str {
    if has_nccl() {
        "found"
    } else {
        "libnccl is not on the library path, so gradients are summed through main memory, which is slower"
    }
}

/// Checks all the GPUs together, in fp32 and in the format of `precision: auto`.
fn check_gpus(gpu_count: usize) -> Result<()> {
    let (mut checked_formats, mut failed_count) = (Vec::new(), 0);
    for precision in [Precision::Fp32, Precision::Auto] {
        run_on_device(Device::Gpu, precision, "stop the other programs that use it", |compute| {
            let format = compute.get_precision_name();
            if checked_formats.contains(&format) {
                return Ok(());
            }
            checked_formats.push(format);
            cli::print(format!(
                "\nRelative differences of {format} on the GPU from fp32 on the CPU:\n"
            ))?;
            for deviation in compare_with_cpu(compute.with_gpu_count(gpu_count)) {
                failed_count += usize::from(!deviation.is_within_limit());
                let verdict = if deviation.is_within_limit() { "passed" } else { "FAILED" };
                let (name, value, limit) = (deviation.name, deviation.value, deviation.limit);
                cli::print(format!("  {verdict}  {name}: {value:.1e} (limit {limit})\n"))?;
            }
            Ok(())
        })?;
    }
    if failed_count > 0 {
        tracing::error!(
            "{failed_count} checks failed; use `--device cpu`, or a `precision` that passed"
        );
        return Err(Exit(EXIT_FAILURE).into());
    }
    Ok(())
}
