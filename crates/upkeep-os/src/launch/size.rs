//! The kernel's limits on the arguments and environment of a new program. See execve(2).

/// The longest argument or `NAME=value` that Linux passes, without its final NUL.
pub const MAX_EXEC_STRING: usize = (128 << 10) - 1;

/// The limit on arguments and variables together. On Linux it is a quarter of the default stack
/// size.
pub const MAX_EXEC_SIZE: usize = if cfg!(target_os = "macos") { 1 << 20 } else { 2 << 20 };

/// [`MAX_EXEC_SIZE`] for a program with this stack limit.
pub fn max_exec_size(stack: Option<u64>) -> usize {
    let quarter = stack.filter(|_| cfg!(target_os = "linux")).map(|stack| stack / 4);
    let quarter = quarter.and_then(|bytes| usize::try_from(bytes).ok());
    quarter.map_or(MAX_EXEC_SIZE, |bytes| bytes.clamp(MAX_EXEC_STRING + 1, MAX_EXEC_SIZE))
}

/// How much a string of this length counts towards the limit, including its NUL and its pointer.
pub fn exec_size(length: usize) -> usize {
    length + 1 + size_of::<usize>()
}

impl super::Launch {
    pub fn exec_size(&self) -> usize {
        let variables = self.env.iter().map(|(name, value)| name.len() + 1 + value.len());
        self.argv.iter().map(|word| word.len()).chain(variables).map(exec_size).sum()
    }
}
