//! What a cache needs to be shared: permissions for its other users, and locks that every host sees.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{Result, bail};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{AccessFlags, access};

use crate::Cache;
use crate::store::{FORMAT, PINS};

const SET_GROUP_ID: u32 = 0o2000;
/// With these options of NFS and Lustre, `flock` succeeds without excluding other hosts.
const HOST_LOCAL_LOCK_OPTIONS: [&str; 4] =
    ["nolock", "local_lock=all", "local_lock=flock", "localflock"];

impl Cache {
    /// Whether the cache exists and this user can't write to it.
    pub fn is_read_only(&self) -> bool {
        self.exists() && {
            let pins = self.get_path(PINS);
            let directory = if pins.exists() { pins } else { self.get_path("") };
            access(&directory, AccessFlags::W_OK).is_err()
        }
    }

    /// Clears this process's umask for the group and for others, if they can write to the cache's
    /// root, so that they can resume, replace and remove what it writes.
    pub fn share_new_files(&self) {
        let root_mode = self.get_root().metadata().map_or(0, |metadata| metadata.mode());
        let classes = [(0o020, Mode::S_IRWXG), (0o002, Mode::S_IRWXO)];
        let writers = classes.into_iter().filter(|(write_bit, _)| root_mode & write_bit != 0);
        let shared: Mode = writers.map(|(_, class)| class).collect();
        if !shared.is_empty() {
            umask(umask(Mode::S_IRWXG | Mode::S_IRWXO) - shared);
        }
    }

    /// Makes new files belong to the root's group, if that group can write to the root.
    pub(crate) fn inherit_root_group(&self) {
        let directory = self.get_root().join(FORMAT);
        if let (Ok(root), Ok(created)) = (self.get_root().metadata(), directory.metadata())
            && root.mode() & 0o020 != 0
            && chown(&directory, None, Some(root.gid())).is_ok()
        {
            let mode = Permissions::from_mode(created.mode() | SET_GROUP_ID);
            let _ = fs::set_permissions(&directory, mode);
        }
    }

    /// Fails if the cache's file system keeps locks on each host, so that two hosts could build one result.
    pub fn check_cross_host_locking(&self) -> Result<()> {
        let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
        match find_host_local_lock_option(&String::from_utf8_lossy(&mounts), self.get_root()) {
            None => Ok(()),
            Some(option) => bail!(
                "the cache {} is on a file system that is mounted with `{option}`, so its locks don't exclude other hosts; give --cache-dir on another file system, or have it mounted with `flock` (Lustre) or `local_lock=none` (NFS)",
                self.get_root().display()
            ),
        }
    }
}

/// `mounts` is in the format of `fstab`. The last of the deepest mount points above `path` applies.
fn find_host_local_lock_option<'a>(mounts: &'a str, path: &Path) -> Option<&'a str> {
    let parse_mount = |line: &'a str| {
        let mut fields = line.split(' ');
        let mount_point = fields.nth(1)?.replace("\\040", " ");
        path.starts_with(&mount_point).then_some((mount_point.len(), fields.nth(1)?))
    };
    let (_, options) = mounts.lines().filter_map(parse_mount).max_by_key(|(length, _)| *length)?;
    options.split(',').find(|option| HOST_LOCAL_LOCK_OPTIONS.contains(option))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_decides_whether_locks_are_local() {
        let mounts = r"/dev/vda / ext4 rw 0 0
server:/home /home nfs4 rw,vers=4.2,local_lock=none 0 0
server:/old /home/old\040data nfs rw,vers=3,nolock,local_lock=all 0 0
10.0.0.1@o2ib:/work /scratch lustre rw,localflock 0 0
10.0.0.1@o2ib:/safe /scratch/safe lustre rw,flock 0 0";
        for (path, expected) in [
            ("/home/ana/.torna", None),
            ("/home/old data/.torna", Some("nolock")),
            ("/scratch/ana", Some("localflock")),
            ("/scratch/safe/ana", None),
            ("/scratchpad", None),
        ] {
            assert_eq!(find_host_local_lock_option(mounts, Path::new(path)), expected, "{path}");
        }
    }
}
