#![no_main]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| reaper::fuzz::dotenv(bytes));
