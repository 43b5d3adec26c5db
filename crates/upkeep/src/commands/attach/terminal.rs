//! Tracks the terminal modes that a relayed process turns on, so that they can be reset afterwards.

/// Ctrl-] as a plain byte, and in xterm's and kitty's extended keyboard protocols.
const DETACH_KEYS: [&[u8]; 3] = [b"\x1d", b"\x1b[27;5;93~", b"\x1b[93;5u"];

const ENTER_ALTERNATE: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE: &str = "\x1b[?1049l";

/// The common prefix of the sequences that turn on either extended keyboard protocol.
const EXTENDED_KEYS_PREFIX: &str = "\x1b[>";
const RESET_KEYS: &str = "\x1b[>4m\x1b[<u";

/// Resets the modes that are safe to reset even if they were never set: the scroll region (with the
/// cursor saved around it), cursor visibility, colours, mouse and focus reports, bracketed paste,
/// and the keypad.
const RESET_MODES: &str =
    "\x1b7\x1b[r\x1b8\x1b[?25h\x1b[m\x1b[?1000;1002;1003;1004;1006;2004;1l\x1b>";

/// The modes that must be reset only if they are set. For example, leaving an alternate screen that
/// was never entered moves the cursor to where an earlier program saved it.
#[derive(Default)]
pub(in crate::commands) struct TerminalModes {
    is_alternate: bool,
    has_extended_keys: bool,
    /// The last few bytes of output, which may hold the start of a split sequence.
    tail: Vec<u8>,
}

impl TerminalModes {
    pub fn track(&mut self, output: &[u8]) {
        self.tail.extend(output);
        for start in (0..self.tail.len()).filter(|start| self.tail[*start] == 0x1b) {
            let is = |sequence: &str| self.tail[start..].starts_with(sequence.as_bytes());
            self.is_alternate = is(ENTER_ALTERNATE) || self.is_alternate && !is(LEAVE_ALTERNATE);
            self.has_extended_keys |= is(EXTENDED_KEYS_PREFIX);
        }
        self.tail.drain(..self.tail.len().saturating_sub(ENTER_ALTERNATE.len()));
    }

    pub fn reset_sequence(&self) -> String {
        let keys = if self.has_extended_keys { RESET_KEYS } else { "" };
        let screen = if self.is_alternate { LEAVE_ALTERNATE } else { "" };
        [keys, screen, RESET_MODES].concat()
    }
}

pub(super) fn find_detach_key(keys: &[u8]) -> Option<usize> {
    (0..keys.len()).find(|start| DETACH_KEYS.iter().any(|key| keys[*start..].starts_with(key)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alternate_screen_is_left_only_if_it_is_on_however_the_output_is_cut() {
        for (output, is_on) in [
            ("plain", false),
            ("a\x1b[?1049hb", true),
            ("\x1b[?1049h\x1b[?1049l", false),
            ("\x1b[?1049l\x1b[?1049h", true),
        ] {
            for size in 1..=output.len() {
                let mut screen = TerminalModes::default();
                output.as_bytes().chunks(size).for_each(|piece| screen.track(piece));
                assert_eq!(
                    screen.reset_sequence().contains(LEAVE_ALTERNATE),
                    is_on,
                    "{output:?} {size}"
                );
            }
        }
    }
}
