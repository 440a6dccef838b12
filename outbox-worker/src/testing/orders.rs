//! Going through the orders of some moves, when the moves that are possible show only on the way.

use fastrand::Rng;

/// Chooses the moves of one order after another.
pub(super) struct Orders {
    /// For each move of the current order: which was chosen, and among how many.
    path: Vec<(usize, usize)>,
    depth: usize,
    /// With it, orders are sampled.
    random: Option<Rng>,
}

impl Orders {
    pub fn all() -> Self {
        Self { path: Vec::new(), depth: 0, random: None }
    }

    pub fn sampled(seed: u64) -> Self {
        Self { random: Some(Rng::with_seed(seed)), ..Self::all() }
    }

    /// The next move, among so many. `None` if there are none.
    pub fn choose(&mut self, moves: usize) -> Option<usize> {
        let last = moves.checked_sub(1)?;
        if let Some(random) = &mut self.random {
            return Some(random.usize(..moves));
        }
        if self.depth == self.path.len() {
            self.path.push((0, moves));
        }
        self.depth += 1;
        Some(self.path[self.depth - 1].0.min(last))
    }

    /// Goes on to the next order. Returns whether there is one.
    pub fn advance(&mut self) -> bool {
        self.path.truncate(std::mem::take(&mut self.depth));
        while let Some((chosen, moves)) = self.path.pop() {
            if chosen + 1 < moves {
                self.path.push((chosen + 1, moves));
                return true;
            }
        }
        self.random.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_order_comes_once() {
        let (mut orders, mut seen) = (Orders::all(), BTreeSet::new());
        loop {
            let (mut left, mut order) = (vec!['a', 'b', 'c', 'd'], String::new());
            while let Some(place) = orders.choose(left.len()) {
                order.push(left.remove(place));
            }
            assert!(seen.insert(order));
            if !orders.advance() {
                break;
            }
        }
        assert_eq!(seen.len(), 24);
    }
}
