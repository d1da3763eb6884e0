# The sweep's reg and dereg against size, log-log, from a summary.csv as mrbench writes it.
#
#   gnuplot -c plot/plot.gp RUN/summary.csv OUT.png     (or .svg, .pdf)

if (ARGC != 2) { print "usage: gnuplot -c plot.gp SUMMARY.csv OUT.png|svg|pdf"; exit status 2 }
# gnuplot would run a name that starts with < or | as a command.
literal(path) = path[1:1] eq "/" ? path : "./".path
data = literal(ARG1)
kind = ARG2[strlen(ARG2) - 3:]
if (kind eq ".png") { set terminal pngcairo size 1200,520 noenhanced }
if (kind eq ".svg") { set terminal svg size 1200,520 noenhanced background "white" }
if (kind eq ".pdf") { set terminal pdfcairo size 12in,5.2in noenhanced }
if (strstrt(".png.svg.pdf", kind) % 4 != 1) { print "end OUT in .png, .svg or .pdf"; exit status 2 }

set encoding utf8
set datafile separator comma
set datafile columnheaders
is(status) = strcol("workload") eq "sweep" && strcol("status") eq status

modes = " "; source = ""; clock = ""; failures = 0
note_mode(mode) = (modes = strstrt(modes, " ".mode." ") ? modes : modes.mode." ")
note_source(x) = (clock = strcol("clock"), source = strcol("device").", kernel ".strcol("kernel").", ".clock." clock")
stats data using (is("ok") || is("failed") ? (note_mode(strcol("mode")), note_source(0), failures = failures + is("failed")) : 0, 0) nooutput
if (words(modes) == 0) { print "this file has no measured rows of the sweep"; exit status 2 }

counted = clock eq "counted"
scale = counted ? 1 : 1e-9
stats data using (is("ok") ? column("min_ns") * scale : NaN):(is("ok") ? column("p99_ns") * scale : NaN) nooutput
top = STATS_max_y * 2
set yrange [STATS_min_x / 1.5:top * 1.5]
set logscale y
set logscale x 2
set xtics ()
set for [power = 0:45:5] xtics add (sprintf("%d %s", 2 ** (power % 10), word("B KiB MiB GiB TiB", power / 10 + 1)) 2.0 ** power)
set format y (counted ? "%.0s%c" : "%.0s %cs")
set micro
set xlabel "size"
set ylabel (counted ? "instructions" : "time")." per call (median; min to p99)"
set grid
set key top left Left reverse

# Okabe and Ito's palette, safe for colour-blind readers.
colour(i) = word("#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000", (i - 1) % 7 + 1)
mine(i, status) = is(status) && strcol("mode") eq word(modes, i) && strcol("op") eq op
size(i, status) = mine(i, status) ? column("size_bytes") : NaN
cost(i, name) = mine(i, "ok") ? column(name) * scale : NaN
set datafile missing NaN

set output literal(ARG2)
set multiplot layout 1,2 title "sweep on ".source.(failures ? " (a cross at the top is a failed size)" : "")
do for [op in "reg dereg"] {
    set title op
    plot for [i = 1:words(modes)] data using (size(i, "ok")):(cost(i, "median_ns")):(cost(i, "min_ns")):(cost(i, "p99_ns")) \
            with yerrorlines linecolor rgb colour(i) pointtype 3 + 2 * i pointsize 0.6 title word(modes, i), \
         for [i = 1:(failures ? words(modes) : 0)] data using (size(i, "failed")):(top / 1.2 ** (i - 1)) \
            with points linecolor rgb colour(i) pointtype 2 notitle
}
unset multiplot
