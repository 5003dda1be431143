//! What a sleep in each system call waits for, and where an architecture keeps the call.

use anyhow::Result;
use bytemuck::Zeroable;
use schedmon_common::Reason::{self, Child, Fault, File, Futex, Lock, Other, Pipe, Poll, Socket};
use schedmon_common::calls::{CALLS, CallLayout, Rule, RuleTable, Rules};
use schedmon_common::layout::ABSENT;

use super::btf::Btf;
use super::layout::Structure;

/// A call that waits in S for one thing. In D it is held up by a lock, or by a page of its own.
const fn waits_for(reason: Reason) -> Rules {
    Rules::new(Rule::always(reason), Rule::always(Lock), Rule::always(Fault))
}

const fn by_state(sleeping: Reason, blocked: Reason, iowait: Reason) -> Rules {
    Rules::new(Rule::always(sleeping), Rule::always(blocked), Rule::always(iowait))
}

/// The calls of all four ABIs by name, with their rules. Any other call is `other`.
const RULES: [(Rules, &str); 16] = [
    (waits_for(Futex), "futex futex_time64 futex_wait futex_waitv"),
    (
        waits_for(Poll),
        "poll ppoll ppoll_time64 select _newselect pselect6 pselect6_time64 epoll_wait \
         epoll_pwait epoll_pwait2",
    ),
    // These wait for completions of any kind, and may first carry out a request themselves.
    (by_state(Poll, File, File), "io_uring_enter io_getevents io_pgetevents io_pgetevents_time64"),
    (waits_for(Reason::Timer), "nanosleep clock_nanosleep clock_nanosleep_time64"),
    (
        waits_for(Socket),
        "accept accept4 connect recv recvfrom recvmsg recvmmsg recvmmsg_time64 send sendto \
         sendmsg sendmmsg socketcall",
    ),
    (waits_for(Pipe), "tee vmsplice"),
    (waits_for(Child), "wait4 waitid waitpid"),
    (waits_for(Lock), "flock fcntl fcntl64 semop semtimedop semtimedop_time64"),
    (
        waits_for(Other),
        "mmap mmap2 munmap mremap mprotect pkey_mprotect madvise brk mlock mlock2 mlockall",
    ),
    (
        Rules::new(Rule::DESCRIPTOR, Rule::DESCRIPTOR, Rule::always(File)),
        "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 sendfile \
         sendfile64 ioctl getdents getdents64 fallocate ftruncate ftruncate64",
    ),
    (Rules::new(Rule::SPLICE, Rule::SPLICE, Rule::always(File)), "splice"),
    (
        by_state(File, File, File),
        "open openat openat2 creat open_by_handle_at stat lstat fstat stat64 lstat64 fstat64 \
         newfstatat fstatat fstatat64 statx statfs fstatfs statfs64 fstatfs64 access faccessat \
         faccessat2 readlink readlinkat unlink unlinkat rename renameat renameat2 link linkat \
         symlink symlinkat mkdir mkdirat rmdir mknod mknodat chdir fchdir chmod fchmod fchmodat \
         fchmodat2 chown fchown lchown fchownat chown32 fchown32 lchown32 utime utimes utimensat \
         utimensat_time64 truncate truncate64 lseek _llseek getxattr lgetxattr fgetxattr \
         setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr removexattr lremovexattr \
         fremovexattr copy_file_range readahead fadvise64 fadvise64_64 arm_fadvise64_64 io_submit",
    ),
    // The descriptor is gone by then, and an `exec` also waits for the process's other threads.
    (by_state(Other, Other, File), "close close_range dup2 dup3 execve execveat"),
    (
        by_state(Reason::Sync, Reason::Sync, Reason::Sync),
        "fsync fdatasync sync syncfs msync sync_file_range arm_sync_file_range",
    ),
    (Rules::new(Rule::always(Other), Rule::FORK, Rule::always(Other)), "fork vfork clone clone3"),
    (Rules::new(Rule::RESTART, Rule::always(Lock), Rule::always(Fault)), "restart_syscall"),
];

/// Gives the number of a call that an ABI has.
type Numbering = fn(&str) -> Option<usize>;

macro_rules! numbering {
    ($abi:ident) => {
        |name| Some(name.parse::<syscalls::$abi::Sysno>().ok()?.id() as usize)
    };
}

struct Architecture {
    /// The native ABI and the 32-bit one.
    numberings: [Numbering; 2],
    /// The members of `pt_regs` with the number, and with each ABI's first argument.
    registers: [&'static str; 3],
    /// The member of the task that marks a 32-bit call, and its bit.
    compat: (&'static str, u32),
}

const X86_64: Architecture = Architecture {
    numberings: [numbering!(x86_64), numbering!(x86)],
    registers: ["orig_ax", "di", "bx"],
    // `TS_COMPAT` is set for each call, as a 64-bit task can make 32-bit calls too.
    compat: ("thread_info.status", 0x2),
};

const ARM64: Architecture = Architecture {
    numberings: [numbering!(aarch64), numbering!(arm)],
    registers: ["syscallno", "orig_x0", "orig_x0"],
    // `TIF_32BIT`.
    compat: ("thread_info.flags", 1 << 22),
};

/// Another architecture has neither's registers, so the programs never look at its calls.
const HOST: Architecture = if cfg!(target_arch = "aarch64") { ARM64 } else { X86_64 };

impl Architecture {
    fn rules(&self) -> RuleTable {
        let mut rules = [Rules::zeroed(); _];
        for (table, number_of) in rules.chunks_mut(CALLS).zip(self.numberings) {
            for (rules, names) in RULES {
                names.split(' ').filter_map(number_of).for_each(|number| table[number] = rules);
            }
        }
        rules
    }
}

pub fn rules() -> RuleTable {
    HOST.rules()
}

pub fn native_number(name: &str) -> Option<usize> {
    HOST.numberings[0](name)
}

pub fn layout(btf: &Btf) -> Result<CallLayout> {
    let structure = |name| Structure::new(btf, name);
    let [task, table, file, inode] = ["task_struct", "fdtable", "file", "inode"].map(structure);
    let registers = structure("pt_regs");
    let [regs_number, regs_argument, regs_compat_argument] =
        HOST.registers.map(|name| registers.optional(name));
    let inode_lock_owner = inode.optional("i_rwsem.owner");
    Ok(CallLayout {
        regs_number,
        regs_argument,
        regs_compat_argument,
        task_compat: task.offset(HOST.compat.0).or_else(|_| task.offset("flags"))?,
        compat_mask: HOST.compat.1,

        task_restart_arguments: task.offset("restart_block.futex")?,
        task_youngest_child: task.offset("children.prev")?,
        task_children: task.offset("children")?,
        task_sibling: task.offset("sibling")?,
        task_vfork_done: task.offset("vfork_done")?,
        task_blocker: task.optional("blocker"),
        task_blocked_on: task.optional("blocked_on"),
        task_pi_blocked_on: task.optional("pi_blocked_on"),

        task_files: task.offset("files")?,
        files_table: structure("files_struct").offset("fdt")?,
        table_length: table.offset("max_fds")?,
        table_files: table.offset("fd")?,
        file_inode: file.offset("f_inode")?,
        file_dentry: file.offset("f_path.dentry")?,
        dentry_name: structure("dentry").offset("d_name.name")?,
        inode_mode: inode.offset("i_mode")?,
        inode_superblock: inode.offset("i_sb")?,
        // A real-time kernel has another kind of lock, whose waiters have `pi_blocked_on`.
        inode_lock_count: match inode_lock_owner {
            ABSENT => ABSENT,
            _ => inode.optional("i_rwsem.count"),
        },
        inode_lock_owner,
        superblock_magic: structure("super_block").offset("s_magic")?,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};
    use std::process::Command;

    use schedmon_common::reason::Pair;

    use super::*;

    fn names() -> impl Iterator<Item = &'static str> {
        RULES.iter().flat_map(|(_, names)| names.split(' '))
    }

    #[test]
    fn each_name_is_a_call_of_some_abi_and_has_one_rule() {
        let mut seen = BTreeSet::new();
        for name in names() {
            let mut numberings = X86_64.numberings.iter().chain(&ARM64.numberings);
            assert!(numberings.any(|number_of| number_of(name).is_some()), "{name} is no call");
            assert!(seen.insert(name), "{name} has two rules");
        }
    }

    #[test]
    fn no_rule_gives_a_reason_that_its_state_has_no_sum_for() {
        for ((rules, names), state) in RULES.iter().flat_map(|it| Reason::STATES.map(|s| (it, s))) {
            let reason = Reason::from_index(rules.of(state).0);
            assert!(reason == Other || Pair::index(state, reason).is_some(), "{names}: {state:?}");
        }
    }

    /// The numbers that the C compiler finds in one of the kernel's headers.
    fn numbers_in(header: &str) -> BTreeMap<String, usize> {
        let arguments =
            ["-E", "-dM", "-D__ARCH_WANT_NEW_STAT", "-include", header, "-xc", "/dev/null"];
        let output = Command::new("cc").args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let macros: BTreeMap<_, _> = text
            .lines()
            .filter_map(|line| line.strip_prefix("#define ")?.split_once(' '))
            .collect();
        let call = |(name, value): (&&str, &&str)| {
            let number = macros.get(value).unwrap_or(value).parse().ok()?;
            Some((name.strip_prefix("__NR_")?.to_owned(), number))
        };
        macros.iter().filter_map(call).collect()
    }

    /// arm64 has the generic numbers. Only a cross compiler has those of 32-bit Arm.
    #[test]
    fn the_tables_agree_with_the_kernel_s_headers() {
        let mut tables = vec![("asm-generic/unistd.h", ARM64, 0)];
        if cfg!(target_arch = "x86_64") {
            tables.extend([("asm/unistd_64.h", X86_64, 0), ("asm/unistd_32.h", X86_64, CALLS)]);
        }
        for (header, architecture, start) in tables {
            let (numbers, table) = (numbers_in(header), architecture.rules());
            assert!(numbers.len() > 250, "{header} has {numbers:?}");
            for (name, number) in numbers {
                let listed = RULES.iter().find(|(_, names)| names.split(' ').any(|it| it == name));
                let expected = listed.map_or(Rules::zeroed(), |&(rules, _)| rules);
                assert_eq!(table[start + number], expected, "{name} in {header}");
            }
        }
    }

    /// Since Linux 5.1 a new call has the same number everywhere, and the oldest ones are i386's.
    #[test]
    fn the_32_bit_tables_agree_where_their_abis_do() {
        let (arm, x86) = (ARM64.rules(), X86_64.rules());
        for number in (3..=6).chain(140..=146).chain(403..CALLS) {
            assert_eq!(arm[CALLS + number], x86[CALLS + number], "call {number}");
        }
    }
}
