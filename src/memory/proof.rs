//! What the kernel says really backs an address range.

use crate::host::files;
use std::ops::Range;

/// The bytes of `range` that are resident in huge pages, by the text of /proc/self/smaps.
pub fn huge_bytes(smaps: &str, range: &Range<usize>) -> u64 {
    let mut inside = false;
    let mut total = 0;
    for line in smaps.lines() {
        if let Some(area) = area(line) {
            inside = range.start <= area.start && area.end <= range.end;
        } else if inside {
            // The kernel may file a private hugetlb page under either heading.
            let keys = ["AnonHugePages", "Private_Hugetlb", "Shared_Hugetlb"];
            total += keys
                .iter()
                .find_map(|key| files::bytes(files::field_in(line, key)?))
                .unwrap_or(0);
        }
    }
    total
}

fn area(line: &str) -> Option<Range<usize>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[test]
fn split_areas_add_up_and_neighbours_do_not_count() {
    let smaps = "\
0-200000 rw-p 0 00:00 0\nAnonHugePages:  2048 kB
200000-400000 rw-p 0 00:00 0\nRss: 2048 kB\nAnonHugePages:  2048 kB
400000-600000 rw-p 0 00:00 0\nAnonHugePages: 0 kB\nPrivate_Hugetlb: 2048 kB
600000-800000 rw-p 0 00:00 0\nAnonHugePages:  2048 kB";
    assert_eq!(huge_bytes(smaps, &(0x200000..0x600000)), 4 << 20);
}
