//! Run folders with chosen costs and noise, for testing what reads them.

use super::Scratch;

pub struct Synthetic {
    /// More than one go to numbered folders, as with `--runs`.
    pub runs: u32,
    pub rounds: u32,
    /// Each round's median is off by up to this share.
    pub noise: f64,
    /// How much slower the host is; it slows the control loop and every cell alike.
    pub host: f64,
    /// Multiplies the cost of plain reg at this size.
    pub factor: fn(u64) -> f64,
    pub clock: &'static str,
    pub environment: &'static str,
}

impl Default for Synthetic {
    fn default() -> Self {
        Self {
            runs: 1,
            rounds: 10,
            noise: 0.02,
            host: 1.0,
            factor: |_| 1.0,
            clock: "native",
            environment: "",
        }
    }
}

impl Synthetic {
    /// Sizes 1 KiB to 1 GiB. Plain reg costs 20 µs + 0.1 ns per byte, contiguous a tenth per byte,
    /// and dereg half of reg.
    pub fn write(&self, dir: &Scratch, name: &str) {
        match self.runs {
            1 => self.write_one(dir, name),
            runs => (1..=runs).for_each(|run| self.write_one(dir, &format!("{name}/{run}"))),
        }
    }

    fn write_one(&self, dir: &Scratch, name: &str) {
        let mut random = fastrand::Rng::with_seed(
            name.bytes()
                .fold(0, |seed, byte| (seed * 31 + u64::from(byte)) % 1_000_003),
        );
        let mut jitter = || 1.0 + self.noise * (2.0 * random.f64() - 1.0);
        let cell = "workload,mode,size_bytes,offset,threads,held,op";
        let mut summary = format!(
            "{cell},device,kernel,clock,status,note,rounds,mean_ns,median_ns,min_ns,p99_ns\n"
        );
        let mut samples = format!("{cell},round,ns\n");
        for (mode, per_byte) in [("plain", 0.1), ("contiguous", 0.01)] {
            for size in (10..=30).map(|power| 1u64 << power) {
                for (op, share) in [("reg", 1.0), ("dereg", 0.5)] {
                    let factor = if (mode, op) == ("plain", "reg") {
                        (self.factor)(size)
                    } else {
                        1.0
                    };
                    let cost = (20_000.0 + per_byte * size as f64) * share * factor * self.host;
                    let cell = format!("sweep,{mode},{size},0,1,0,{op}");
                    let mut rounds: Vec<_> = (0..self.rounds)
                        .map(|_| (cost * jitter()).round())
                        .collect();
                    samples.extend(
                        rounds
                            .iter()
                            .zip(1..)
                            .map(|(ns, round)| format!("{cell},{round},{ns}\n")),
                    );
                    rounds.sort_by(f64::total_cmp);
                    let (low, median, high) = (
                        rounds[0],
                        rounds[rounds.len() / 2],
                        rounds[rounds.len() - 1],
                    );
                    let figures = match factor {
                        0.0 => "failed,ENOMEM,,,,,".into(),
                        _ => format!("ok,,{},{median}.5,{median},{low},{high}", self.rounds),
                    };
                    summary += &format!("{cell},test0,1.0,{},{figures}\n", self.clock);
                }
            }
        }
        dir.write(&format!("{name}/summary.csv"), summary);
        dir.write(&format!("{name}/samples.csv"), samples);

        dir.write(
            &format!("{name}/environment.csv"),
            format!(
                "key,value\nformat,1\ncomplete,true\npacing_ns,{:.0}\n{}",
                5000.0 * self.host,
                self.environment
            ),
        );
    }
}
