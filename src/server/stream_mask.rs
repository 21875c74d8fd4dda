//! Starring out secrets in a stream. Its length stays the same, so its framing stays true.

use std::sync::Arc;

use super::secrets::Secrets;

/// So few bytes are sent at once even if a secret could begin with them, so that ordinary small
/// writes are not delayed. If it does, the rest of it is still starred out.
const MAX_SENT_UNSETTLED: usize = 3;
/// No spelling of a key is longer.
const KEY_SPAN: usize = 256;

pub struct StreamMask {
    secrets: Arc<Secrets>,
    /// The end of what has arrived, from where a secret could begin.
    unsettled: Vec<u8>,
    /// How much of that has been sent.
    sent: usize,
    recent: Vec<u8>,
}

impl Secrets {
    pub fn mask(self: &Arc<Self>) -> StreamMask {
        StreamMask { secrets: Arc::clone(self), unsettled: Vec::new(), sent: 0, recent: Vec::new() }
    }
}

impl StreamMask {
    /// Takes the next bytes, and returns those that may be sent now. After the last, it starts afresh.
    /// Each byte is returned once and in order, and the last push leaves none behind.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> Vec<u8> {
        let mut text = [&self.unsettled, bytes].concat();
        let redactor = self.secrets.redactor();
        let settled = redactor.mask_settled(&mut text, is_last);
        let rest = text.split_at_mut(settled).1;
        self.unsettled = rest.to_vec();
        redactor.mask_settled(rest, true);
        drop(redactor);
        let is_short =
            rest.trim_ascii_end().iter().filter(|it| **it != b'*').count() <= MAX_SENT_UNSETTLED;
        let ends_event = text.ends_with(b"\n\n") || text.ends_with(b"\r\n\r\n");
        let end = if is_short || ends_event { text.len() } else { settled.max(self.sent) };
        text.truncate(end);
        text.drain(..std::mem::replace(&mut self.sent, end - settled));
        self.mask_keys(&mut text, is_last);
        text
    }

    /// The vault tells only of a whole key, so a start that came in an earlier write has gone.
    fn mask_keys(&mut self, text: &mut [u8], is_last: bool) {
        if !self.secrets.has_keys() {
            return;
        }
        let seen = [&self.recent, &*text].concat();
        if self.secrets.key_appears_in(&seen) {
            let ascii = |byte: &u8| if byte.is_ascii() { char::from(*byte) } else { '?' };
            let clean = self.secrets.remove_keys(&String::from_iter(seen.iter().map(ascii)));
            let clean = clean.unwrap_or_default();
            let is_same = |(ours, theirs): &(&u8, char)| ascii(ours) == *theirs;
            let start = seen.iter().zip(clean.chars()).take_while(is_same).count();
            let after = seen.iter().rev().zip(clean.chars().rev()).take_while(is_same).count();
            let place = start.saturating_sub(self.recent.len())..text.len().saturating_sub(after);
            let digits = text.get_mut(place).into_iter().flatten();
            digits.filter(|byte| byte.is_ascii_alphanumeric()).for_each(|byte| *byte = b'*');
        }
        let kept = if is_last { 0 } else { KEY_SPAN };
        self.recent = seen.split_at(seen.len().saturating_sub(kept)).1.to_vec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(writes: &[&str]) -> Vec<String> {
        let mut mask = Arc::<Secrets>::default().mask();
        mask.secrets.add_spelling("ghp_Secret123456");
        let each = writes.iter().zip((0..writes.len()).rev());
        each.map(|(it, left)| String::from_utf8(mask.push(it.as_bytes(), left == 0)).unwrap())
            .collect()
    }

    #[test]
    fn a_secret_is_starred_out_wherever_it_is_cut() {
        assert_eq!(sent(&["a ghp_Sec", "ret123456 b"]), ["a ", "**************** b"]);
        assert_eq!(sent(&["a gh", "p_Secret123456 b"]), ["a gh", "************** b"]);
        assert_eq!(sent(&["ghp_Secret123456\n\n", "b"]), ["****************\n\n", "b"]);
        assert_eq!(sent(&["ghp_Secret123456", "b"]), ["****************", "b"]);
    }

    #[test]
    fn ordinary_small_writes_are_not_delayed_and_none_is_lost() {
        for writes in [["g", "50%", "\n"], ["data: ghp_x\n\n", "data: g\n", "ghp_Sec"]] {
            assert_eq!(sent(&writes), writes);
        }
    }
}
