//! A look at whatever streams a Redis holds, which assumes nothing about their names or entries.

use outbox_rig::Redis;
use serde::Deserialize;

use crate::support::*;

const DESCRIBE: &str = "
    local function fields(list)
        local map = {}
        for place = 1, #list, 2 do map[list[place]] = list[place + 1] end
        return map
    end
    local lines = {}
    for _, key in ipairs(redis.call('KEYS', '*')) do
        if redis.call('TYPE', key).ok == 'stream' then
            local info = fields(redis.call('XINFO', 'STREAM', key))
            local stream = {key = key, length = info.length, newest = info['last-generated-id'],
                            pending = 0, consumers = 0}
            for _, group in ipairs(redis.call('XINFO', 'GROUPS', key)) do
                group = fields(group)
                stream.pending = stream.pending + group.pending
                stream.consumers = stream.consumers + group.consumers
                stream.delivered = group['last-delivered-id']
            end
            table.insert(lines, cjson.encode(stream))
        end
    end
    return lines";

const REPEAT_ENTRIES: &str = "
    local repeated = 0
    for _, key in ipairs(redis.call('KEYS', '*')) do
        if redis.call('TYPE', key).ok == 'stream' then
            for _, entry in ipairs(redis.call('XRANGE', key, '-', '+')) do
                redis.call('XADD', key, '*', unpack(entry[2]))
                repeated = repeated + 1
            end
        end
    end
    return repeated";

#[derive(Debug, Deserialize)]
pub struct Stream {
    pub key: String,
    pub length: usize,
    pub pending: usize,
    pub consumers: usize,
    newest: String,
    delivered: Option<String>,
}

impl Stream {
    pub fn is_read_to_the_end(&self) -> bool {
        self.length == 0 || self.delivered.as_ref() == Some(&self.newest)
    }

    /// When the last entry that a worker took was added, in milliseconds by Redis's clock.
    pub fn last_taken(&self) -> Option<u64> {
        self.delivered.as_ref()?.split('-').next()?.parse().ok().filter(|&added| added > 0)
    }
}

pub async fn streams(redis: &Redis) -> Result<Vec<Stream>> {
    let lines = redis.command(&["EVAL", DESCRIBE, "0"]).await?;
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// Appends a copy of every entry to its stream, and returns how many there were.
pub async fn repeat_entries(redis: &Redis) -> Result<usize> {
    Ok(redis.command(&["EVAL", REPEAT_ENTRIES, "0"]).await?.parse()?)
}

/// Waits until an offer is waiting for a worker.
pub async fn wait_for_offers(redis: &Redis) -> Result<()> {
    let is_waiting = async || Ok(!streams(redis).await?.iter().all(Stream::is_read_to_the_end));
    wait_until("an offer to wait in Redis", is_waiting).await
}

/// Waits until a worker takes an offer that is made from now on.
pub async fn wait_until_in_use(redis: &Redis) -> Result<()> {
    let now = Some(info(redis, "server_time_usec:").await? / 1000);
    let is_in_use = async || Ok(streams(redis).await?.iter().any(|one| one.last_taken() > now));
    wait_until("jobs to pass through Redis", is_in_use).await
}

/// The number that follows a text in `INFO`, or 0 for a counter that is not there yet.
pub async fn info(redis: &Redis, prefix: &str) -> Result<u64> {
    let info = redis.command(&["INFO", "ALL"]).await?;
    let Some(rest) = info.lines().find_map(|line| line.strip_prefix(prefix)) else { return Ok(0) };
    Ok(rest.split(',').next().unwrap_or(rest).parse()?)
}
