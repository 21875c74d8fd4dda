//! The machine's UUID, from the firmware's SMBIOS table.

use std::io;

use uuid::Uuid;

const SYSTEM_INFORMATION: u8 = 1;

/// Each structure is a type, a length, its fields, and strings that end in two NULs.
pub(super) fn system_uuid(mut table: &[u8]) -> io::Result<Uuid> {
    while let [kind, length, ..] = *table {
        let Some((fields, strings)) = table.split_at_checked(length.into()) else { break };
        let uuid = fields.get(8..24).and_then(|bytes| Uuid::from_slice_le(bytes).ok());
        if let Some(uuid) = uuid.filter(|_| kind == SYSTEM_INFORMATION) {
            return Ok(uuid);
        }
        let next = memchr::memmem::find(strings, &[0, 0]).and_then(|end| strings.get(end + 2..));
        table = next.unwrap_or_default();
    }
    Err(io::Error::other("the firmware names no system UUID"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uuid_is_found_behind_other_structures_and_never_in_a_cut_table() {
        let uuid = hex::decode("3a0c1f6db752984ea1c40f9e8d7c6b5a").unwrap();
        let table =
            [&[0, 6, 0, 0, 0, 0][..], b"maker\0v1\0\0", &[1, 24, 1, 0, 0, 0, 0, 0], &uuid].concat();
        assert_eq!(
            system_uuid(&table).unwrap().to_string(),
            "6d1f0c3a-52b7-4e98-a1c4-0f9e8d7c6b5a"
        );
        assert!((0..table.len()).all(|length| system_uuid(&table[..length]).is_err()));
    }
}
