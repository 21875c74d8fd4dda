//! SplitMix64, written out so that no library's update can change the recorded cases.

pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// Each case has its own stream, so it is the same whatever the number of cases.
    pub fn for_case(seed: u64, case: usize) -> Self {
        Self(Self(Self(seed).next() ^ case as u64).next())
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Picks an item, with a bias towards the first ones.
    pub fn favour<T: Clone>(&mut self, items: &[T]) -> T {
        let bound = 1 + self.below(items.len());
        self.pick(&items[..bound])
    }

    /// Picks from one to `most` different items.
    pub fn several<T: Clone + PartialEq>(&mut self, items: &[T], most: usize) -> Vec<T> {
        let mut picked = Vec::new();
        for _ in 0..=self.below(most) {
            let item = self.pick(items);
            if !picked.contains(&item) {
                picked.push(item);
            }
        }
        picked
    }
}
