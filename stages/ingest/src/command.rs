//! The `command` stage: any other tool, run by bash in a clean environment.
//! Inputs and values reach the script only as environment variables, so they stay text.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::script;
use super::script_variables::ScriptVariables;
use torna_stage::artifact::Any;
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, Stage, Type, ValidationError,
};

static INHERITED_ENVIRONMENT: LazyLock<Vec<(OsString, OsString)>> = LazyLock::new(|| {
    let is_inherited = |name: &str| {
        ["PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH"].contains(&name)
            || name.starts_with("SLURM_")
            || name.starts_with("CUDA_")
    };
    std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)).collect()
});

const LOCALE: &str = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };

/// Run any other tool, such as Marian, COMET or a script of your own.
///
/// The script inherits only `PATH`, `HOME`, `TMPDIR`, `LD_LIBRARY_PATH`, `SLURM_*`, `CUDA_*` and what
/// `pass_env` names, under a fixed UTF-8 locale. `SHELL` names bash, and `TORNA_THREADS` holds the number of threads it was given.
/// A process that is still running 5 seconds after the script ends fails the stage.
/// What it prints goes to its log. Its outputs can feed built-in stages, which check them as they would a file.
#[derive(Deserialize, JsonSchema)]
pub struct Command {
    /// The script, run by bash with errexit and pipefail in an empty scratch directory. torna never substitutes into it.
    #[schemars(extend("x-verbatim" = true))]
    run: String,
    /// Variables that hold the path of another stage's result. A list or a gather gives one path a line.
    #[serde(default)]
    #[schemars(extend("x-unordered" = true, "default" = {}))]
    inputs: IndexMap<String, Vec<Input<Any>>>,
    /// Variables that hold a value, as written. A number with an exponent is written out: `5e-5` arrives as `0.00005`.
    #[serde(default)]
    #[schemars(extend("x-unordered" = true))]
    env: IndexMap<String, EnvValue>,
    /// Variables that hold a path where the script must write a file or directory. Each is a part of the result.
    #[serde(default)]
    outputs: Vec<String>,
    /// Programs on `PATH` whose contents go into the key, so that upgrading one reruns the stage.
    #[serde(default)]
    tools: Vec<String>,
    /// Variables to pass on from torna's own environment, for secrets. They are never keyed, and are masked in the log.
    #[serde(default)]
    #[schemars(extend("x-unkeyed" = true))]
    pass_env: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-plain-numbers" = true))]
struct EnvValue(String);

impl Stage for Command {
    const KIND: &str = "command";
    const VERSION: u32 = 1;
    const RESOURCE_CLASS: torna_stage::ResourceClass = torna_stage::ResourceClass::External;

    fn get_output_schema(&self) -> OutputSchema {
        self.outputs.iter().fold(OutputSchema::group(), |schema, name| {
            schema.with_part(name, OutputSchema::file(Type::Untyped))
        })
    }

    fn validate(&self) -> Result<(), ValidationError> {
        let names = (self.inputs.keys().map(|name| ("inputs", name)))
            .chain(self.env.keys().map(|name| ("env", name)))
            .chain(self.outputs.iter().map(|name| ("outputs", name)))
            .chain(self.pass_env.iter().map(|name| ("pass_env", name)));
        let mut seen = HashSet::new();
        for (field, name) in names {
            let build_error = |message| ValidationError::new(format!("{field}.{name}"), message);
            if !is_variable_name(name) {
                return Err(build_error(format!("`{name}` can't be the name of a shell variable"))
                    .with_help("use ASCII letters, digits and `_`, and don't start with a digit"));
            }
            if !seen.insert(name) {
                return Err(build_error(format!("the variable `{name}` is given twice"))
                    .with_help("rename one of them"));
            }
        }
        Ok(())
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        for tool in &self.tools {
            dependencies.add_program(
                &format!("tools.{tool}"),
                tool,
                "install it, or add its directory to PATH",
            )?;
        }
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let secrets: Vec<_> =
            self.pass_env.iter().filter_map(|name| Some((name, std::env::var_os(name)?))).collect();
        let mut variables = ScriptVariables::default();
        for (name, EnvValue(value)) in &self.env {
            variables.add_value(name, value.into());
        }
        for (name, inputs) in &self.inputs {
            variables.add_paths(name, inputs.iter().map(Input::get_path).collect())?;
        }
        let prologue = variables.write_large_values()?;
        let mut bash = script::build_command(&format!("{prologue}{}", self.run))?;
        // Without `SHELL`, bash looks the user up as it starts, which on a cluster may ask a server.
        let shell = bash.get_program().to_owned();
        bash.current_dir(cx.get_scratch_directory()?).env_clear().env("SHELL", shell);
        bash.envs(INHERITED_ENVIRONMENT.iter().cloned()).envs(secrets.iter().cloned());
        bash.env("LC_ALL", LOCALE).env("TORNA_THREADS", cx.get_thread_count().to_string());
        bash.envs(cx.get_visible_gpus().map(|gpus| ("CUDA_VISIBLE_DEVICES", gpus)));
        bash.envs(variables.get_environment().iter().cloned());
        bash.envs(self.outputs.iter().map(|name| (name, cx.get_part_path(name))));
        let secrets: Vec<_> = secrets.into_iter().map(|(_, value)| value.into_vec()).collect();
        script::run_to_completion(bash, &secrets, cx)?;
        for name in &self.outputs {
            ensure!(
                cx.get_part_path(name).exists(),
                "the script did not write its output `{name}`; it should write to \"${name}\""
            );
        }
        Ok(())
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
