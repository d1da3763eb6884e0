//! A copy of a thread's registers and stack.

/// perf's numbers for the user registers, in the order of the fields of [`Syscall`]. x86-64 has no link register.
#[cfg(target_arch = "x86_64")]
pub const USER_REGISTERS: [u8; 7] = [5, 4, 3, 8, 7, 6, 8];
#[cfg(not(target_arch = "x86_64"))]
pub const USER_REGISTERS: [u8; 7] = [0, 1, 2, 32, 31, 29, 30];

/// A thread's registers and stack when it last entered the kernel.
#[derive(Clone, Default)]
pub struct Syscall {
    pub arguments: [u64; 3],
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    pub lr: u64,
    /// A copy of the stack, from `sp` up. It is empty if none was asked for, or if the process has no memory left.
    pub stack: Vec<u8>,
}

impl Syscall {
    /// Takes the user registers in the mask `asked`, and any stack, from the front of a perf sample.
    pub fn of_sample(bytes: &mut &[u8], asked: u64, has_stack: bool) -> Option<Self> {
        let [arguments @ .., ip, sp, fp, lr] = take_registers(bytes, asked, USER_REGISTERS)?;
        let room = if has_stack { take(bytes)? } else { 0 };
        let stack = bytes.split_off(..room as usize)?;
        let filled = if room > 0 { take(bytes)? } else { 0 };
        let stack = stack.get(..filled as usize)?.into();
        Some(Self {
            arguments,
            ip,
            sp,
            fp,
            lr,
            stack,
        })
    }

    /// The address, length and access, if this is a registration. They are in a `struct ib_uverbs_reg_mr`. libibverbs
    /// builds that on the stack, and passes it to `write`, or as attribute 0 of an `ioctl`.
    pub fn registration(&self) -> Option<(u64, u64, u32)> {
        let [_, second, header] = self.arguments;
        let within = |address: u64| Some(address).filter(|&it| self.word(it).is_some());
        let command = if self.is_verbs_ioctl() {
            let count = u16::from_ne_bytes(self.read(within(header)? + 6)?);
            let mut attributes = (0..u64::from(count)).map(|at| header + 24 + 16 * at);
            within(self.word(attributes.find(|&at| self.read(at) == Some([0; 2]))? + 8)?)?
        } else {
            within(second)? + 8
        };
        let access = u32::from_ne_bytes(self.read(command + 36)?);
        Some((self.word(command + 8)?, self.word(command + 16)?, access))
    }

    pub fn is_verbs_ioctl(&self) -> bool {
        self.arguments[1] as u32 == 0xc018_1b01
    }

    /// The stack and instruction pointers, which are the same for every probe that fires within one system call.
    pub fn place(&self) -> [u64; 2] {
        [self.sp, self.ip]
    }

    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let rest = self.stack.get(address.checked_sub(self.sp)? as usize..)?;
        rest.first_chunk().copied()
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.read(address).map(u64::from_ne_bytes)
    }
}

pub fn mask(registers: &[u8]) -> u64 {
    registers.iter().fold(0, |mask, number| mask | 1 << number)
}

pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    Some(u64::from_ne_bytes(bytes.split_off(..8)?.try_into().ok()?))
}

/// A register that is not in the sample is 0.
pub fn take_registers(bytes: &mut &[u8], mask: u64, numbers: [u8; 7]) -> Option<[u64; 7]> {
    let mut all = [0; 64];
    if mask != 0 && take(bytes)? != 0 {
        for number in (0..all.len()).filter(|number| mask >> number & 1 == 1) {
            all[number] = take(bytes)?;
        }
    }
    Some(numbers.map(|number| all[usize::from(number)]))
}
