//! One journal's file, which is a redb database. Every function here blocks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use redb::backends::{FileBackend, InMemoryBackend};
use redb::{
    Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
    WriteTransaction,
};

use crate::os::files;

/// Raise it when an earlier release would misread the tables, or any module's records.
const FORMAT: u64 = 1;
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
const FORMAT_KEY: &str = "format";
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");

const CACHE_BYTES: usize = 256 << 10;
/// A full journal, with the store's free pages, stays well below this.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub type Records = BTreeMap<Arc<str>, Arc<[u8]>>;

/// After a failed write it must be opened again.
pub struct Store {
    database: Database,
    /// What the file holds.
    records: Records,
}

impl Store {
    /// Creates the file if it is missing. An error is a finished message.
    pub fn open(path: &Path) -> Result<Self, String> {
        let cannot = |error| cannot_write(path, error);
        if fs::symlink_metadata(path).is_err() {
            create(path).map_err(cannot)?;
        }
        let records = read(path)?;
        let database = builder().open(path).map_err(|error| cannot(error.into()))?;
        Ok(Self { database, records })
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Makes the file hold exactly these records, in one transaction.
    pub fn write(&mut self, wanted: Records) -> Result<(), redb::Error> {
        let transaction = begin(&self.database)?;
        let mut table = transaction.open_table(RECORDS)?;
        for name in self.records.keys().filter(|name| !wanted.contains_key(*name)) {
            table.remove(&**name)?;
        }
        for (name, value) in &wanted {
            if !self.records.get(name).is_some_and(|old| Arc::ptr_eq(old, value)) {
                table.insert(&**name, &**value)?;
            }
        }
        drop(table);
        transaction.commit()?;
        self.records = wanted;
        Ok(())
    }

    /// Takes over the records of another journal, and then removes its file.
    pub fn absorb(&mut self, other: &Path) -> Result<(), String> {
        let mut both = read(other)?;
        both.extend(self.records.clone());
        let moved = self.write(both).and_then(|()| Ok(fs::remove_file(other)?));
        moved.map_err(|error| format!("cannot take over the journal {}: {error}", other.display()))
    }
}

pub fn cannot_write(path: &Path, error: redb::Error) -> String {
    format!("cannot write the journal {}: {error}", path.display())
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

fn begin(database: &Database) -> Result<WriteTransaction, redb::Error> {
    let mut transaction = database.begin_write()?;
    // Otherwise damage to the last commit would pass for a crash, and that commit be dropped.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// The file gets its name last, so a crash here never leaves what looks like a damaged journal.
fn create(path: &Path) -> Result<(), redb::Error> {
    let unfinished = path.with_extension("new");
    let file = files::open_private(&unfinished)?;
    file.set_len(0)?;
    let database = builder().create_with_backend(FileBackend::new(file))?;
    let transaction = begin(&database)?;
    transaction.open_table(META)?.insert(FORMAT_KEY, FORMAT)?;
    transaction.open_table(RECORDS)?;
    transaction.commit()?;
    database.close()?;
    Ok(files::rename_durably(&unfinished, path)?)
}

/// Checks the whole file, and returns its records. An error is a finished message.
///
/// It works on a copy in memory, since redb writes to any database that it opens after a crash.
pub fn read(path: &Path) -> Result<Records, String> {
    let shown = path.display();
    let copy =
        copy_of(path).map_err(|error| format!("cannot read the journal {shown}: {error}"))?;
    let damaged = |error: redb::Error| {
        format!(
            "the journal {shown} is damaged ({error}), and was left as it is; move it away to \
            start afresh, after which a retried post may appear twice"
        )
    };
    let database = builder().create_with_backend(copy).map_err(|error| damaged(error.into()))?;
    match format_of(&database).map_err(damaged)? {
        FORMAT => records_of(&database).map_err(damaged),
        other => Err(format!(
            "the journal {shown} is from a newer Keystile (format {other}; this one reads \
            {FORMAT}), and was left as it is; run that version, or move the file away"
        )),
    }
}

fn copy_of(path: &Path) -> Result<InMemoryBackend, Box<dyn std::error::Error>> {
    // Opening a FIFO would block.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(format!("it is not a plain file of at most {MAX_FILE_BYTES} bytes").into());
    }
    let (mut file, copy) = (File::open(path)?, InMemoryBackend::new());
    copy.set_len(metadata.len())?;
    let (mut chunk, mut offset) = (Vec::new(), 0);
    while (&mut file).take(64 << 10).read_to_end(&mut chunk)? > 0 {
        copy.write(offset, &chunk)?;
        offset += chunk.len() as u64;
        chunk.clear();
    }
    Ok(copy)
}

fn format_of(database: &Database) -> Result<u64, redb::Error> {
    let table = database.begin_read()?.open_table(META)?;
    let format = table.get(FORMAT_KEY)?.map(|format| format.value());
    format.ok_or_else(|| redb::Error::Corrupted("it names no format".into()))
}

fn records_of(database: &Database) -> Result<Records, redb::Error> {
    let table = database.begin_read()?.open_table(RECORDS)?;
    let mut records = Records::new();
    for record in table.iter()? {
        let (name, value) = record?;
        records.insert(name.value().into(), value.value().into());
    }
    Ok(records)
}
