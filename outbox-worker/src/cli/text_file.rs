//! A file that a person names on the command line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::ensure;

pub(super) fn read(file: &Path, most_mib: u64) -> anyhow::Result<String> {
    let (mut bytes, most_bytes) = (Vec::new(), most_mib << 20);
    File::open(file)?.take(most_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most_bytes, "it is over the limit of {most_mib} MiB");
    // It heeds a byte order mark, as PowerShell's `>` writes UTF-16.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not valid {}", encoding.name());
    Ok(text.into_owned())
}
