# The sweep's reg and dereg against size, log-log, from files as mrbench writes them.
#
#   gnuplot -c plot/plot.gp RUN [RUN ...] OUT.png     (or .svg, .pdf)
#
# A RUN is a summary.csv, a run folder or a folder of runs. Each run of a --runs gets a line, and they share a name.

if (ARGC < 2) { print "usage: gnuplot -c plot.gp RUN [RUN ...] OUT.png|svg|pdf"; exit status 2 }
# gnuplot would run a name that starts with < or | as a command.
literal(path) = path[1:1] eq "/" ? path : "./".path
out = "".ARGV[ARGC]
kind = out[strlen(out) - 3:]
if (kind eq ".png") { set terminal pngcairo size 1200,560 noenhanced }
if (kind eq ".svg") { set terminal svg size 1200,560 noenhanced background "white" }
if (kind eq ".pdf") { set terminal pdfcairo size 12in,5.6in noenhanced }
if (strstrt(".png.svg.pdf", kind) % 4 != 1) { print "end OUT in .png, .svg or .pdf"; exit status 2 }
set encoding utf8

# A list is a string in which a line break ends each item.
item(list, i) = i == 1 ? list[1:strstrt(list, "\n") - 1] : item(list[strstrt(list, "\n") + 1:], i - 1)
count(list) = list eq "" ? 0 : 1 + count(list[strstrt(list, "\n") + 1:])
with(list, text) = strstrt("\n".list, "\n".text."\n") ? list : list.text."\n"
place(list, text) = count(list[1:strstrt("\n".list, "\n".text."\n") + strlen(text)])

escaped(text) = strstrt(text, "'") ? text[1:strstrt(text, "'")]."\\''".escaped(text[strstrt(text, "'") + 1:]) : text
files = ""
do for [i = 1:ARGC - 1] {
    given = value("ARG".i)
    found = system("p='".escaped(literal(given))."'; if [ -f \"$p\" ]; then printf '%s' \"$p\"; else " \
        ."find -L \"$p\" -mindepth 1 -name 'boot-*' -prune -o -name summary.csv -print | sort; fi")
    if (found eq "") { print "there is no summary.csv in or below ".given; exit status 2 }
    files = files.found."\n"
}

last(path) = strstrt(path, "/") ? last(path[strstrt(path, "/") + 1:]) : path
parent(path) = path[1:strlen(path) - strlen(last(path)) - 1]
is_number(text) = text eq "" || (strstrt("0123456789", text[1:1]) && is_number(text[2:]))
series(folder) = is_number(last(folder)) && parent(folder) ne "." ? parent(folder) : folder
run(f) = last(item(files, f)) eq "summary.csv" ? series(parent(item(files, f))) : item(files, f)

set datafile separator comma
set datafile columnheaders
is(status) = strcol("workload") eq "sweep" && strcol("status") eq status
line(x) = strcol("mode").(strcol("offset") eq "0" ? "" : ", offset ".strcol("offset"))
runs = ""; lines = ""; sources = ""; clocks = ""; present = ""; failures = 0
smallest = 1e99; largest = 0; lowest = 1e99; highest = 0
less(a, b) = a < b ? a : b
more(a, b) = a > b ? a : b
note_row(f) = (lines = with(lines, line(0)), present = with(present, run(f)." ".line(0)), \
    clocks = with(clocks, strcol("clock")), failures = failures + is("failed"), \
    sources = with(sources, strcol("device").", kernel ".strcol("kernel").", ".strcol("clock")." clock"), \
    smallest = less(smallest, column("size_bytes")), largest = more(largest, column("size_bytes")))
has_bars = count(files) == 1
note_cost(x) = (lowest = less(lowest, column("min_ns")), highest = more(highest, column(has_bars ? "p99_ns" : "median_ns")))
do for [f = 1:count(files)] {
    runs = with(runs, run(f))
    stats item(files, f) using (is("ok") || is("failed") ? note_row(f) : 0, is("ok") ? note_cost(0) : 0, 0) nooutput
}
if (highest == 0) { print "these files have no measured rows of the sweep"; exit status 2 }
if (count(clocks) > 1) { print "these runs have different clocks, which cannot share an axis"; exit status 2 }

counted = clocks eq "counted\n"
scale = counted ? 1 : 1e-9
top = highest * scale * 2
set yrange [lowest * scale / 1.5:top * 1.5]
set xrange [smallest / 2:largest * 2]
set logscale y
set logscale x 2
set xtics ()
step = largest / smallest > 2 ** 7 ? 5 : 1
set for [power = 0:45:step] xtics add (sprintf("%d %s", 2 ** (power % 10), word("B KiB MiB GiB TiB", power / 10 + 1)) 2.0 ** power)
set format y (counted ? "%.0s%c" : "%.0s %cs")
set micro
set xlabel "size"
set ylabel (counted ? "instructions" : "time")." per call (median".(has_bars ? "; min to p99)" : ")")
set grid
set key top left Left reverse

# Okabe and Ito's palette and some of Tol's, safe for colour-blind readers. Dashes and markers tell the runs apart.
# The modes take their colours in this order, as in mrbench's own charts.
palette = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000 #332288 #999933 #882255 #44AA99 #CC6677 #117733 #AA4499 #661100 #6699CC #DDCC77"
listed = "plain odp contiguous natural scattered thp-64k hugetlb-2m hugetlb-1g shm shm-huge file gpu odp-prefetch odp-implicit gpu+dmabuf cached"
mode(i) = item(lines, i)[1:strstrt(item(lines, i).",", ",") - 1]
modes = ""
do for [name in listed] { modes = with(modes, name) }
do for [i = 1:count(lines)] { modes = with(modes, mode(i)) }
colour(i) = word(palette, (place(modes, mode(i)) - 1) % words(palette) + 1)
number(f) = place(runs, run(f))
is_named(f, i) = (f == 1 || run(f - 1) ne run(f)) && strstrt(present, run(f)." ".item(lines, i)."\n")
name(f, i) = is_named(f, i) ? item(lines, i).(count(runs) > 1 ? ", ".last(run(f)) : "") : ""
mine(i, status) = is(status) && line(0) eq item(lines, i) && strcol("op") eq op
size(i, status) = mine(i, status) ? column("size_bytes") : NaN
cost(i, name) = mine(i, "ok") ? column(name) * scale : NaN
set datafile missing NaN

# These are macros, because gnuplot warns of a loop that draws nothing.
bars = !has_bars ? "" : ', for [i = 1:count(lines)] item(files, 1) using (size(i, "ok")):(cost(i, "min_ns")):(0):' \
    .'(cost(i, "p99_ns") - cost(i, "min_ns")) with vectors nohead linecolor rgb colour(i) notitle'
crosses = !failures ? "" : ', for [f = 1:count(files)] item(files, f) using (is("failed") && strcol("op") eq op ? column("size_bytes") : NaN):' \
    .'(top) with points linecolor rgb "black" pointtype 2 notitle'

set output literal(out)
set multiplot layout 1,2 title "sweep on ".sources[1:strlen(sources) - 1].(failures ? " (a cross at the top is a failed size)" : "")
do for [op in "reg dereg"] {
    set title op
    plot for [f = 1:count(files)] for [i = 1:count(lines)] item(files, f) using (size(i, "ok")):(cost(i, "median_ns")) \
            with linespoints linecolor rgb colour(i) dashtype number(f) pointtype (number(f) == 1 ? 3 : 2) + 2 * i pointsize 0.6 title name(f, i) \
         @bars @crosses
}
unset multiplot
