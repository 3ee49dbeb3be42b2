//! What `mpi.h` says, for each family of libraries that can run each other's programs.

use std::ffi::{CStr, c_int};

use Constant::{Address, Number};

/// Room for an `MPI_Status` of any ABI, as `int`s.
pub(super) const STATUS_INTS: usize = 8;
/// Room for the text of an error or of a library's version, in any ABI.
pub(super) const TEXT_BYTES: usize = 8192;

pub(super) struct Abi {
    /// Whether every handle is an `int`, and not a pointer.
    pub(super) has_int_handles: bool,
    pub(super) comm_world: Constant,
    pub(super) comm_self: Constant,
    pub(super) comm_null: Constant,
    pub(super) byte: Constant,
    pub(super) errors_return: Constant,
    pub(super) any_source: c_int,
    pub(super) any_tag: c_int,
    pub(super) thread_serialized: c_int,
    pub(super) thread_multiple: c_int,
    /// The places of `MPI_SOURCE` and `MPI_TAG` among the `int`s of an `MPI_Status`.
    pub(super) status_source: usize,
    pub(super) status_tag: usize,
    /// The functions that turn a communicator into its Fortran handle, and back. With none, the two
    /// are the same number.
    pub(super) to_and_from_fortran: Option<[&'static CStr; 2]>,
}

#[derive(Clone, Copy)]
pub(super) enum Constant {
    Number(c_int),
    /// Of the variable with this name.
    Address(&'static CStr),
}

pub(super) const OPEN_MPI: Abi = Abi {
    has_int_handles: false,
    comm_world: Address(c"ompi_mpi_comm_world"),
    comm_self: Address(c"ompi_mpi_comm_self"),
    comm_null: Address(c"ompi_mpi_comm_null"),
    byte: Address(c"ompi_mpi_byte"),
    errors_return: Address(c"ompi_mpi_errors_return"),
    any_source: -1,
    any_tag: -1,
    thread_serialized: 2,
    thread_multiple: 3,
    status_source: 0,
    status_tag: 1,
    to_and_from_fortran: Some([c"MPI_Comm_c2f", c"MPI_Comm_f2c"]),
};

/// Intel MPI, Cray MPICH and MVAPICH have it too.
pub(super) const MPICH: Abi = Abi {
    has_int_handles: true,
    comm_world: Number(0x4400_0000),
    comm_self: Number(0x4400_0001),
    comm_null: Number(0x0400_0000),
    byte: Number(0x4c00_010d),
    errors_return: Number(0x5400_0001),
    any_source: -2,
    any_tag: -1,
    thread_serialized: 2,
    thread_multiple: 3,
    status_source: 2,
    status_tag: 3,
    to_and_from_fortran: None,
};

/// Version 1 of the ABI that MPI 5 defines.
pub(super) const STANDARD: Abi = Abi {
    has_int_handles: false,
    comm_world: Number(0x101),
    comm_self: Number(0x102),
    comm_null: Number(0x100),
    byte: Number(0x247),
    errors_return: Number(0x143),
    any_source: -1,
    any_tag: -2,
    thread_serialized: 2048,
    thread_multiple: 4096,
    status_source: 0,
    status_tag: 1,
    to_and_from_fortran: Some([c"MPI_Comm_toint", c"MPI_Comm_fromint"]),
};

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::functions::DECLARATIONS;
    use super::*;

    /// Conditions in C that hold if `mpi.h` agrees with the table.
    fn claims(abi: &Abi) -> Vec<String> {
        let constants = [
            ("COMM_WORLD", abi.comm_world),
            ("COMM_SELF", abi.comm_self),
            ("COMM_NULL", abi.comm_null),
            ("BYTE", abi.byte),
            ("ERRORS_RETURN", abi.errors_return),
            ("ANY_SOURCE", Number(abi.any_source)),
            ("ANY_TAG", Number(abi.any_tag)),
            ("THREAD_SERIALIZED", Number(abi.thread_serialized)),
            ("THREAD_MULTIPLE", Number(abi.thread_multiple)),
            ("SUCCESS", Number(0)),
        ];
        let mut claims = Vec::from(constants.map(|(name, constant)| match constant {
            Number(number) => format!("(intptr_t)MPI_{name} == {number}"),
            Address(symbol) => format!("(void *)MPI_{name} == dlsym(RTLD_DEFAULT, {symbol:?})"),
        }));
        let handle = if abi.has_int_handles { "int" } else { "void *" };
        for kind in ["Comm", "Group", "Datatype", "Errhandler", "Request"] {
            claims.push(format!("sizeof(MPI_{kind}) == sizeof({handle})"));
        }
        claims.extend([
            format!("offsetof(MPI_Status, MPI_SOURCE) == {} * sizeof(int)", abi.status_source),
            format!("offsetof(MPI_Status, MPI_TAG) == {} * sizeof(int)", abi.status_tag),
            format!("sizeof(MPI_Status) <= {STATUS_INTS} * sizeof(int)"),
            "_Alignof(MPI_Status) <= 8".to_owned(),
            format!("MPI_MAX_ERROR_STRING <= {TEXT_BYTES}"),
            format!("MPI_MAX_LIBRARY_VERSION_STRING <= {TEXT_BYTES}"),
        ]);
        let has_type = |name: &str, pointer: &str| {
            format!("__builtin_types_compatible_p(__typeof__(&{name}), {pointer})")
        };
        match abi.to_and_from_fortran.map(|names| names.map(|name| name.to_str().unwrap())) {
            Some([to, from]) => {
                claims.extend([
                    has_type(to, "int (*)(MPI_Comm)"),
                    has_type(from, "MPI_Comm (*)(int)"),
                ]);
            }
            None => claims.push("MPI_Comm_c2f(MPI_COMM_SELF) == MPI_COMM_SELF".to_owned()),
        }
        for (name, parameters) in DECLARATIONS {
            let parameters = Vec::from_iter(parameters.iter().map(|rust| c_type(rust)));
            claims.push(has_type(name, &format!("int (*)({})", parameters.join(", "))));
        }
        claims
    }

    fn c_type(rust: &str) -> String {
        match rust {
            "c_int" => "int".to_owned(),
            "u8" | "c_void" => "void".to_owned(),
            "c_char" => "char".to_owned(),
            "CopyFn<H>" => "MPI_Comm_copy_attr_function *".to_owned(),
            "DeleteFn<H>" => "MPI_Comm_delete_attr_function *".to_owned(),
            _ => match (rust.strip_prefix("*const "), rust.strip_prefix("*mut ")) {
                (Some(target), _) => format!("const {} *", c_type(target)),
                (_, Some(target)) => format!("{} *", c_type(target)),
                _ => format!("MPI_{}", rust.trim_end_matches("<H>").trim_end_matches("<Handle>")),
            },
        }
    }

    #[test]
    #[ignore = "needs MPI's compilers: run .ci/launchers"]
    fn each_table_agrees_with_the_real_headers() {
        let compiler = |name| std::env::var(format!("MPICC_{name}"));
        let mut cases =
            vec![(&OPEN_MPI, compiler("OPEN_MPI").unwrap()), (&MPICH, compiler("MPICH").unwrap())];
        cases.extend(compiler("STANDARD").map(|mpicc| (&STANDARD, mpicc)));
        for (abi, mpicc) in cases {
            let checks = claims(abi).into_iter().map(|it| format!("if (!({it})) puts({it:?});\n"));
            let headers = ["dlfcn", "mpi", "stddef", "stdint", "stdio"];
            let source = format!(
                "#define _GNU_SOURCE\n{}int main(void) {{\n{}}}",
                String::from_iter(headers.map(|name| format!("#include <{name}.h>\n"))),
                String::from_iter(checks)
            );
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("check.c"), source).unwrap();
            let built = Command::new(&mpicc).current_dir(&folder).arg("check.c").status().unwrap();
            assert!(built.success(), "{mpicc}");
            let run = Command::new(folder.path().join("a.out")).output().unwrap();
            let wrong = String::from_utf8_lossy(&run.stdout);
            assert!(run.status.success() && wrong.is_empty(), "false for {mpicc}:\n{wrong}");
        }
    }
}
