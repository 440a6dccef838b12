/// How soon an event is relayed and its jobs start, beside the others that wait.
///
/// It holds within a handler's limits, and order per key wins over it. An event does not inherit it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// After the others, but for one start in twenty. It is -1 in the column `priority`.
    Low = -1,
    /// The default, and 0 in the column.
    #[default]
    Normal = 0,
    /// Before the others. It is 1 in the column.
    High = 1,
}

#[doc(hidden)]
impl Priority {
    pub fn from_column(priority: i64) -> Self {
        match priority {
            ..0 => Self::Low,
            0 => Self::Normal,
            1.. => Self::High,
        }
    }
}
