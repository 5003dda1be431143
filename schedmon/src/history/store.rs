//! One SQLite database of steps and recordings, within a size and a retention.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use schedmon_common::Nanos;

use super::index::{Entry, Index, RECORDINGS, Run, RunId, THIS_RUN};
use super::step::{Part, Parts};

/// It goes up when an older schedmon could no longer read or write the database. A field that is
/// added to a step needs no new version.
pub const VERSION: u32 = 1;

/// Each commit writes a few whole pages besides its step, so they are small.
const PAGE_BYTES: u64 = 1024;
/// The write-ahead log is emptied when it has an eighth of the allowed size, or this much.
const MOST_LOG_BYTES: u64 = 2 << 20;

/// The contents have a table of their own, so that a start reads little but the index.
const SCHEMA: &str = "
    CREATE TABLE runs (id INTEGER PRIMARY KEY, wall_offset INTEGER NOT NULL);
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, level INTEGER NOT NULL,
        start_time INTEGER NOT NULL, end_time INTEGER NOT NULL,
        waits_from INTEGER NOT NULL, waits_to INTEGER NOT NULL, suspended INTEGER NOT NULL,
        node_bytes INTEGER NOT NULL, groups_bytes INTEGER NOT NULL, waits_bytes INTEGER NOT NULL,
        recording INTEGER NOT NULL, severity INTEGER NOT NULL
    );
    CREATE TABLE contents (id INTEGER PRIMARY KEY, node BLOB, waits BLOB, groups BLOB);";

#[derive(Clone, Copy)]
pub struct Bounds {
    pub retention: Nanos,
    pub bytes: u64,
    /// The part of that which recordings may take.
    pub recording_bytes: u64,
}

pub struct Store {
    connection: Connection,
    pub index: Index,
    bounds: Bounds,
    /// The number of this run in the database, and the offset that its row has.
    run: RunId,
    saved_offset: Option<i64>,
}

impl Store {
    pub fn in_memory(bounds: Bounds) -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.pragma_update(None, "page_size", PAGE_BYTES as u32)?;
        Self::load(connection, bounds)
    }

    pub fn open(path: &Path, bounds: Bounds) -> Result<Self> {
        let connection = Connection::open(path)?;
        let log_bytes = (bounds.bytes / 8).min(MOST_LOG_BYTES);
        // A commit then survives the death of the process without a sync. A loss of power can undo
        // the last commits, and leaves the rest whole. Exclusive locking needs no mapped file, whose
        // truncation would kill the daemon.
        connection.execute_batch(&format!(
            "PRAGMA locking_mode = EXCLUSIVE;
             PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;
             PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512;
             PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = {log_bytes};
             PRAGMA wal_autocheckpoint = {};",
            log_bytes / PAGE_BYTES
        ))?;
        let check: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if check != "ok" {
            return Err(Damaged(check.lines().last().unwrap_or_default().into()).into());
        }
        Self::load(connection, Bounds { bytes: bounds.bytes - 2 * log_bytes, ..bounds })
    }

    fn load(connection: Connection, bounds: Bounds) -> Result<Self> {
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        Newer::check(version)?;
        // The statements are sound, so what they do not fit is not our schema.
        let misfit = |error: rusqlite::Error| match error.sqlite_error_code() {
            None | Some(ErrorCode::Unknown) => Damaged(error.to_string()).into(),
            Some(_) => anyhow::Error::from(error),
        };
        if version == 0 {
            let create = format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;");
            connection.execute_batch(&create).map_err(misfit)?;
        }
        let index = read_index(&connection).map_err(misfit)?;
        let run = index.runs.keys().next_back().map_or(1, |last| last + 1);
        Ok(Self { connection, index, bounds, run, saved_offset: None })
    }

    /// Tells it how far this run has come.
    pub fn set_run(&mut self, run: Run) {
        self.index.runs.insert(THIS_RUN, run);
    }

    /// Adds an entry of this run, after making room. It is false when the entry gets no place.
    pub fn insert(&mut self, level: usize, entry: Entry, parts: &Parts) -> Result<bool> {
        let mut entry = Entry { bytes: parts.each_ref().map(|part| part.len() as u32), ..entry };
        if entry.size() > self.bounds.bytes / 2 {
            return Ok(false);
        }
        self.transaction(|store| {
            store.expire()?;
            if level == RECORDINGS && !store.make_room_for_recording(&entry)? {
                return Ok(false);
            }
            store.make_room(entry.size())?;
            entry.row = store.write(level, &entry, parts)?;
            store.index.push(level, entry);
            Ok(true)
        })
    }

    /// Removes what is past the bounds, which may be lower than those of the last run.
    pub fn tidy(&mut self) -> Result<()> {
        self.transaction(|store| store.expire().and_then(|()| store.make_room(0)))?;
        if self.pages("page_count")? > self.bounds.bytes {
            let mut vacuum = self.connection.prepare("PRAGMA incremental_vacuum")?;
            vacuum.query_map([], |_| Ok(()))?.try_for_each(|row| row)?;
            self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        Ok(())
    }

    /// `None` when the entry has been removed.
    pub fn read(&self, row: i64, part: Part) -> Result<Option<Vec<u8>>> {
        let mut select = self.connection.prepare_cached(match part {
            Part::Node => "SELECT node FROM contents WHERE id = ?",
            Part::Groups => "SELECT groups FROM contents WHERE id = ?",
            Part::Waits => "SELECT waits FROM contents WHERE id = ?",
        })?;
        Ok(select.query_row([row], |row| row.get(0)).optional()?)
    }

    pub fn read_all(&self, entry: &Entry) -> Result<Parts> {
        let read = |part| self.read(entry.row, part)?.context("a step has no contents");
        Ok([read(Part::Node)?, read(Part::Groups)?, read(Part::Waits)?])
    }

    pub fn find_recording(&self, id: u64) -> Option<i64> {
        let mut recordings = self.index.level(RECORDINGS).iter();
        recordings.rfind(|entry| entry.recording.0 == id as i64).map(|entry| entry.row)
    }

    pub fn bytes_in_use(&self) -> Result<u64> {
        Ok(self.pages("page_count")? - self.pages("freelist_count")?)
    }

    fn pages(&self, pragma: &str) -> Result<u64> {
        let count: u32 = self.connection.pragma_query_value(None, pragma, |row| row.get(0))?;
        Ok(u64::from(count) * PAGE_BYTES)
    }

    fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.connection.execute_batch("BEGIN IMMEDIATE")?;
        let commit = |store: &Self| store.connection.execute_batch("COMMIT");
        let outcome = work(self).and_then(|value| Ok(commit(self).map(|()| value)?));
        if outcome.is_err() {
            // SQLite has rolled back by itself after some errors.
            let _ = self.connection.execute_batch("ROLLBACK");
            self.reload()?;
        }
        outcome
    }

    /// Makes the index agree with the database again.
    fn reload(&mut self) -> Result<()> {
        let mut index = read_index(&self.connection)?;
        index.rename_run(self.run, THIS_RUN);
        index.runs.extend(self.index.runs.get_key_value(&THIS_RUN));
        (self.index, self.saved_offset) = (index, None);
        Ok(())
    }

    fn write(&mut self, level: usize, entry: &Entry, [node, groups, waits]: &Parts) -> Result<i64> {
        let offset = self.index.runs.get(&THIS_RUN).context("the run is not set")?.wall_offset;
        if self.saved_offset.replace(offset) != Some(offset) {
            self.connection.execute("REPLACE INTO runs VALUES (?, ?)", [self.run, offset])?;
        }
        let Entry { start, end, reach, suspended, bytes, recording, .. } = *entry;
        let insert = "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let row = self.connection.prepare_cached(insert)?.insert(params![
            self.run,
            level as u8,
            start,
            end,
            reach.0,
            reach.1,
            suspended,
            bytes[0],
            bytes[1],
            bytes[2],
            recording.0,
            recording.1,
        ])?;
        let insert = "REPLACE INTO contents VALUES (?, ?, ?, ?)";
        self.connection.prepare_cached(insert)?.execute(params![row, node, waits, groups])?;
        Ok(row)
    }

    fn remove(&mut self, level: usize, position: usize) -> Result<()> {
        let Some(entry) = self.index.remove(level, position) else { return Ok(()) };
        for delete in ["DELETE FROM entries WHERE id = ?", "DELETE FROM contents WHERE id = ?"] {
            self.connection.prepare_cached(delete)?.execute([entry.row])?;
        }
        Ok(())
    }

    fn expire(&mut self) -> Result<()> {
        let expiry = self.index.expiry(self.bounds.retention);
        for level in 0..=RECORDINGS {
            while self.index.has_expired(level, expiry) {
                self.remove(level, 0)?;
            }
        }
        while let Some(run) = self.index.runs.first_entry().filter(|run| *run.key() < expiry.0) {
            self.connection.execute("DELETE FROM runs WHERE id = ?", [run.remove_entry().0])?;
        }
        Ok(())
    }

    fn make_room(&mut self, bytes: u64) -> Result<()> {
        // A page has a few bytes of its own, and a row may split one in each table.
        let needed = bytes + bytes / 64 + 8 * PAGE_BYTES;
        while self.index.bytes(RECORDINGS) > self.bounds.recording_bytes {
            self.remove(RECORDINGS, 0)?;
        }
        while self.bytes_in_use()? + needed > self.bounds.bytes
            && let Some((level, position)) = self.index.least_needed()
        {
            self.remove(level, position)?;
        }
        Ok(())
    }

    /// Only recordings that matter less give way.
    fn make_room_for_recording(&mut self, new: &Entry) -> Result<bool> {
        let severity = |entry: &Entry| entry.recording.1;
        let staying = self.index.level(RECORDINGS).iter().filter(|it| severity(it) > severity(new));
        let Some(room) = self.bounds.recording_bytes.checked_sub(new.size()) else {
            return Ok(false);
        };
        if staying.map(Entry::size).sum::<u64>() > room {
            return Ok(false);
        }
        while self.index.bytes(RECORDINGS) > room {
            let all = self.index.level(RECORDINGS).iter().enumerate();
            let mildest = all.min_by_key(|(_, entry)| severity(entry)).map_or(0, |(at, _)| at);
            self.remove(RECORDINGS, mildest)?;
        }
        Ok(true)
    }
}

fn read_index(connection: &Connection) -> rusqlite::Result<Index> {
    let mut index = Index::default();
    let mut select = connection.prepare(
        "SELECT runs.id, min(start_time), max(end_time), wall_offset
         FROM entries JOIN runs ON runs.id = run GROUP BY run",
    )?;
    let runs = select.query_map([], |row| {
        Ok((row.get(0)?, Run { start: row.get(1)?, end: row.get(2)?, wall_offset: row.get(3)? }))
    })?;
    index.runs = runs.collect::<rusqlite::Result<_>>()?;
    let mut select = connection.prepare("SELECT * FROM entries ORDER BY id")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let entry = Entry {
            row: row.get(0)?,
            run: row.get(1)?,
            start: row.get(3)?,
            end: row.get(4)?,
            reach: (row.get(5)?, row.get(6)?),
            suspended: row.get(7)?,
            bytes: [row.get(8)?, row.get(9)?, row.get(10)?],
            recording: (row.get(11)?, row.get(12)?),
        };
        index.push(usize::from(row.get::<_, u8>(2)?).min(RECORDINGS), entry);
    }
    Ok(index)
}

/// The database is not whole, or is not one of ours.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub String);

impl Damaged {
    pub fn is_cause_of(error: &anyhow::Error) -> bool {
        let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        error.is::<Self>()
            || matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "its schema has version {0}, which is newer than this schedmon's {VERSION}, so it is left \
     untouched. Upgrade schedmon, or give --state-dir another folder"
)]
pub struct Newer(u32);

impl Newer {
    pub fn check(version: u32) -> Result<(), Self> {
        if version > VERSION { Err(Self(version)) } else { Ok(()) }
    }
}
