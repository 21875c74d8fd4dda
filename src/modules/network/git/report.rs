//! Telling git that a push was refused, so that it shows `[remote rejected]`.

use super::commands::{Command, CommandList};

pub const MEDIA_TYPE: &str = "application/x-git-receive-pack-result";
/// The most that the smaller kind of side band carries in one packet.
const BAND_LEN: usize = 995;
const END: &[u8] = b"0000";

pub fn is_wanted(list: &CommandList) -> bool {
    list.has("report-status") || list.has("report-status-v2")
}

pub fn rejecting(list: &CommandList, why: impl Fn(&Command) -> String) -> Vec<u8> {
    let lines = list.commands.iter().map(|it| format!("ng {} {}\n", it.name, why(it)));
    let lines = ["unpack ok\n".to_owned()].into_iter().chain(lines);
    let report = ended(lines.flat_map(|line| packet(line.as_bytes())));
    match list.has("side-band-64k") || list.has("side-band") {
        true => ended(report.chunks(BAND_LEN).flat_map(|part| packet(&[&[1], part].concat()))),
        false => report,
    }
}

fn packet(data: &[u8]) -> Vec<u8> {
    [format!("{:04x}", data.len() + 4).as_bytes(), data].concat()
}

fn ended(packets: impl Iterator<Item = u8>) -> Vec<u8> {
    packets.chain(END.iter().copied()).collect()
}
