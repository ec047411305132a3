//! A real Slurm of one node on loopback, started in a temporary directory and stopped with the test.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::project::{Project, RunningProcess, wait_until};

pub struct Cluster {
    daemons: Vec<RunningProcess>,
    directory: TempDir,
}

impl Cluster {
    /// Starts the cluster, and makes it the one that `project` submits to.
    pub fn start(project: &mut Project) -> Self {
        let mut cluster =
            Self { daemons: Vec::new(), directory: TempDir::with_prefix("slurm").unwrap() };
        let directory = cluster.directory.path().display().to_string();
        let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
        let [controller, node] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|port| port.local_addr().unwrap().port());
        let settings = format!(
            "ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MpiDefault=none
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000
PartitionName=main Nodes=localhost Default=YES
PartitionName=other Nodes=localhost
"
        );
        fs::write(format!("{directory}/slurm.conf"), settings).unwrap();
        fs::write(format!("{directory}/munge.key"), rand::random::<[u8; 32]>()).unwrap();
        fs::set_permissions(format!("{directory}/munge.key"), Permissions::from_mode(0o600))
            .unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();

        let files =
            [("socket", "socket"), ("key-file", "key"), ("pid-file", "pid"), ("seed-file", "seed")]
                .map(|(flag, file)| format!("--{flag}={directory}/munge.{file}"));
        cluster.start_daemon(
            "munged",
            &[&["--foreground"], &files.each_ref().map(String::as_str)[..]].concat(),
        );
        cluster.daemons[0].wait_until("munge listens", || {
            fs::exists(format!("{directory}/munge.socket")).unwrap()
        });
        cluster.start_daemon("slurmctld", &["-D"]);
        cluster.start_daemon("slurmd", &["-D", "-N", "localhost"]);
        wait_until("the node is ready", || {
            cluster.daemons.iter_mut().for_each(|daemon| daemon.wait_until("it serves", || true));
            cluster.run_client("sinfo", &["--noheader", "--format=%T"]).trim() == "idle"
        });
        project.env("SLURM_CONF", format!("{directory}/slurm.conf"));
        cluster
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        // Debian keeps the daemons off an ordinary user's PATH.
        let program_path =
            which::which(program).unwrap_or_else(|_| format!("/usr/sbin/{program}").into());
        let mut command = Command::new(program_path);
        command.args(args).env("SLURM_CONF", self.directory.path().join("slurm.conf"));
        command
    }

    fn start_daemon(&mut self, program: &str, args: &[&str]) {
        self.daemons.push(RunningProcess::new(self.command(program, args)));
    }

    /// What one of Slurm's commands prints.
    pub fn run_client(&self, program: &str, args: &[&str]) -> String {
        RunningProcess::new(self.command(program, args)).wait().stdout
    }

    /// One line in squeue's `format` for each job so far, oldest first.
    pub fn list_jobs(&self, format: &str) -> Vec<String> {
        self.run_client(
            "squeue",
            &["--noheader", "--states=all", "--array", "--sort=i", "--format", format],
        )
        .lines()
        .map(String::from)
        .collect()
    }

    pub fn wait_until_empty(&self) {
        wait_until("no job is left", || self.run_client("squeue", &["--noheader"]).is_empty());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.run_client("scancel", &["--me"]);
        self.wait_until_empty();
        while let Some(daemon) = self.daemons.pop() {
            daemon.stop(Signal::SIGTERM);
        }
    }
}
