// Two operations that write a file through the standard library.
use std::{env, fs::File, os::unix::fs::FileExt};

#[inline(never)]
fn first(file: &File, syncs: bool) {
    file.write_all_at(b"1", 0).unwrap(); // the first
    if syncs {
        file.sync_data().unwrap();
    }
}

#[inline(never)]
fn second(file: &File, syncs: bool) {
    file.write_all_at(b"2", 512).unwrap(); // the second
    if syncs {
        file.sync_data().unwrap();
    }
}

fn main() {
    let words: Vec<String> = env::args().collect();
    let file = File::options().read(true).write(true).open(&words[1]).unwrap();
    if words[2] == "dump" {
        let mut bytes = [0; 513];
        file.read_exact_at(&mut bytes, 0).unwrap();
        return println!("{} {}", bytes[0], bytes[512]);
    }
    first(&file, words[2] == "fixed");
    file.sync_data().unwrap();
    second(&file, words[2] == "fixed");
}
