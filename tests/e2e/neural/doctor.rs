//! `torna doctor`, on a build with no GPU support. The check of a GPU is tested in `torna-model`.

use crate::project::Project;

#[test]
fn doctor_names_what_is_missing_and_what_needs_it() {
    let mut project = Project::new();
    project.write("bin/mecab", "");
    let path = project.path("bin/mecab");
    std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    project.env("PATH", project.path("bin").display().to_string());
    let stdout = project.torna(&["doctor"]).assert_exit_code(0).stdout;
    let get_row = |name: &str| stdout.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(get_row("CPU").contains("fp32"), "{stdout}");
    assert!(get_row("GPU").contains("`--features cuda`"), "{stdout}");
    assert!(get_row("mecab").ends_with("bin/mecab"), "{stdout}");
    assert!(get_row("sbatch").contains("not on PATH; needed for --executor slurm"), "{stdout}");
}
