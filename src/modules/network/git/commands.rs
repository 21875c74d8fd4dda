//! The list of commands with which a push begins, ahead of its pack.

/// That is room for about 8,000 refs.
pub const MAX_LEN: usize = 1 << 20;
const MAX_REF_LEN: usize = 1_024;
const MALFORMED: &str = "This is not a push as git sends one.";

#[derive(Debug, PartialEq, Eq)]
pub struct Command {
    pub name: String,
    pub is_delete: bool,
    /// The object ids before and after.
    pub ids: [String; 2],
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CommandList {
    pub commands: Vec<Command>,
    /// What the client has asked for, with a space between them.
    pub capabilities: String,
    /// How many bytes have been read.
    pub length: usize,
}

impl CommandList {
    /// Takes all that has arrived so far, and goes on where it stopped. Returns true at the list's end.
    pub fn read(&mut self, body: &[u8]) -> Result<bool, &'static str> {
        while let Some(digits) = body.get(self.length..self.length + 4) {
            let mut size = [0; 2];
            hex::decode_to_slice(digits, &mut size).map_err(|_| MALFORMED)?;
            let size = match usize::from(u16::from_be_bytes(size)) {
                0 => {
                    self.length += 4;
                    return Ok(true);
                }
                1..=4 => return Err(MALFORMED),
                size if self.length + size > MAX_LEN => {
                    return Err("A push may list 1 MiB of refs. Push fewer at a time.");
                }
                size => size,
            };
            let Some(line) = body.get(self.length + 4..self.length + size) else { break };
            self.add(str::from_utf8(line).map_err(|_| MALFORMED)?)?;
            self.length += size;
        }
        Ok(false)
    }

    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.split(' ').any(|it| it == capability)
    }

    fn add(&mut self, line: &str) -> Result<(), &'static str> {
        let mut line = line.strip_suffix('\n').unwrap_or(line);
        if let Some((command, capabilities)) =
            line.split_once('\0').filter(|_| self.commands.is_empty())
        {
            let is_plain = capabilities.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
            (line, self.capabilities) =
                (is_plain.then_some(command).ok_or(MALFORMED)?, capabilities.to_owned());
        }
        let is_id =
            |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|it| it.is_ascii_hexdigit());
        match line.split(' ').collect::<Vec<_>>()[..] {
            // Its commands are in the certificate, and options can open or merge a pull request.
            ["push-cert"] => Err("A signed push is refused. Push without --signed."),
            _ if self.capabilities.contains("push-options") => {
                Err("Push options are refused. Push without -o.")
            }
            ["shallow", id]
                if is_id(id) && self.commands.is_empty() && self.capabilities.is_empty() =>
            {
                Ok(())
            }
            [old, new, name]
                if is_id(old) && old.len() == new.len() && is_id(new) && is_ref(name) =>
            {
                let is_delete = new.bytes().all(|digit| digit == b'0');
                self.commands.push(Command {
                    name: name.to_owned(),
                    is_delete,
                    ids: [old, new].map(Into::into),
                });
                Ok(())
            }
            _ => Err(MALFORMED),
        }
    }
}

/// Follows `git check-ref-format`, for full names.
pub fn is_ref(name: &str) -> bool {
    let is_sound =
        |part: &str| !(part.is_empty() || part.starts_with('.') || part.ends_with(".lock"));
    name.starts_with("refs/")
        && name.len() <= MAX_REF_LEN
        && name.split('/').all(is_sound)
        && !name.contains(|c: char| c.is_control() || c.is_whitespace() || r"~^:?*[\".contains(c))
        // Apple's file systems ignore these, so they would be a second spelling.
        && !name.contains(|c| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}'))
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.'))
}
