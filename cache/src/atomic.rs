//! Atomic replacement of a file's content.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Writes `content` to a temporary file beside `path`, syncs it, and renames it to `path`.
/// After an error or a kill, `path` is unchanged.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    // The umask applies to this mode, as it does for `File::create`.
    let mut file = tempfile::Builder::new()
        .suffix(".part")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(Path::new("")))?;
    file.as_file_mut().write_all(content.as_ref())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
