//! The part of `libpmix.so.2` that a job uses.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::Library;

const LIBRARY: &str = "libpmix.so.2";

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const OPERATION_SUCCEEDED: Status = -157;

pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const GLOBAL: u8 = 3;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const JOB_SIZE: &CStr = c"pmix.job.size";
pub const COLLECT_DATA: &CStr = c"pmix.collect";

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ByteObject {
    pub bytes: *mut u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bo: ByteObject,
    /// These two give the union its size and alignment.
    envar: [usize; 3],
    uint64: u64,
}

#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

pub type Callback = unsafe extern "C" fn(Status, *mut c_void);

unsafe extern "C" {
    /// What PMIx returns is released with this. Only later versions export a function for it.
    pub fn free(memory: *mut c_void);
}

/// Declares each function once, with the C type that the test holds the header to.
macro_rules! functions {
    ($($field:ident = $symbol:literal($($parameter:ty),*) -> $output:ty, $c_type:literal;)*) => {
        pub struct Functions {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> $output,)*
        }

        impl Functions {
            pub fn load() -> Result<Self, libloading::Error> {
                // SAFETY: this is the system's PMIx, whose functions have these types. It is never
                // unloaded, because its threads and exit handlers outlive a job.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(Library::new(LIBRARY)?);
                    Ok(Self { $($field: *library.get($symbol)?,)* })
                }
            }
        }

        #[cfg(test)]
        const C_TYPES: &[(&str, &str)] = &[$(($symbol, $c_type)),*];
    };
}

functions! {
    init = "PMIx_Init"(*mut Proc, *mut Info, usize) -> Status,
        "int (pmix_proc_t *, pmix_info_t *, size_t)";
    finalize = "PMIx_Finalize"(*const Info, usize) -> Status,
        "int (const pmix_info_t *, size_t)";
    abort = "PMIx_Abort"(c_int, *const c_char, *mut Proc, usize) -> Status,
        "int (int, const char *, pmix_proc_t *, size_t)";
    put = "PMIx_Put"(u8, *const c_char, *mut Value) -> Status,
        "int (uint8_t, const char *, pmix_value_t *)";
    commit = "PMIx_Commit"() -> Status,
        "int (void)";
    fence = "PMIx_Fence_nb"(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> Status,
        "int (const pmix_proc_t *, size_t, const pmix_info_t *, size_t, void (*)(int, void *), void *)";
    get = "PMIx_Get"(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status,
        "int (const pmix_proc_t *, const char *, const pmix_info_t *, size_t, pmix_value_t **)";
    describe = "PMIx_Error_string"(Status) -> *const c_char,
        "const char *(int)";
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    #[ignore = "needs the PMIx headers; scripts/launchers runs it"]
    fn declarations_agree_with_the_headers() {
        let mut facts = Vec::new();
        macro_rules! layouts {
            ($($type:ty = $c:literal { $($field:ident = $c_field:literal),* })*) => {$(
                facts.push(format!("sizeof({}) == {}", $c, size_of::<$type>()));
                facts.push(format!("_Alignof({}) == {}", $c, align_of::<$type>()));
                $(facts.push(format!("offsetof({}, {}) == {}", $c, $c_field, offset_of!($type, $field)));)*
            )*};
        }
        layouts! {
            Proc = "pmix_proc_t" { nspace = "nspace", rank = "rank" }
            ByteObject = "pmix_byte_object_t" { bytes = "bytes", size = "size" }
            Value = "pmix_value_t" { kind = "type", data = "data" }
            Info = "pmix_info_t" { key = "key", flags = "flags", value = "value" }
            u16 = "pmix_data_type_t" {}
        }
        macro_rules! constants {
            ($format:literal: $($name:ident)*) => {$(
                facts.push(format!($format, stringify!($name), $name));
            )*};
        }
        constants!("(PMIX_{}) == {}": SUCCESS OPERATION_SUCCEEDED BOOL UINT32 BYTE_OBJECT GLOBAL RANK_WILDCARD);
        constants!("!__builtin_strcmp(PMIX_{}, {:?})": JOB_SIZE COLLECT_DATA);
        for (name, c_type) in C_TYPES {
            facts.push(format!("__builtin_types_compatible_p(__typeof__({name}), {c_type})"));
        }

        let mut compiler = Command::new("sh");
        compiler.args(["-c", "${CC:-cc} $(pkg-config --cflags pmix) -fsyntax-only -x c -"]);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        let mut source = compiler.stdin.take().unwrap();
        writeln!(source, "#include <stddef.h>\n#include <pmix.h>").unwrap();
        for fact in facts {
            writeln!(source, "_Static_assert({fact}, {fact:?});").unwrap();
        }
        drop(source);
        assert!(compiler.wait().unwrap().success());
    }
}
