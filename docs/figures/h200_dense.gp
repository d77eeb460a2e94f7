# Draws h200_dense.svg from h200_dense.csv. In this folder: gnuplot h200_dense.gp
set terminal svg size 900,380 font "sans-serif,13" background "white" noenhanced
set output "h200_dense.svg"
set datafile separator comma
set multiplot layout 1,2
set logscale x 2
set xrange [0.7:11500]
set xtics (1, 16, 64, 256, 1024, 8192)
set xlabel "tokens"
set yrange [0.8:*]
set format y "%gx"
set grid linecolor "#dddddd" linetype 1
set border 3
set tics nomirror
set arrow from graph 0, first 1 to graph 1, first 1 nohead

formats = "fp8_block mxfp8 mxfp4 nvfp4"
colours = "#0072b2 #56b4e9 #e69f00 #d55e00"
speed(form) = strcol(1) eq form ? column(6) / column(5) : NaN

set title "Weight-only: speed over Humming"
plot for [i = 1:4] "h200_dense.csv" skip 1 using ($4 * 1.13 ** (i - 2.5)):(speed(word(formats, i))) \
    with points pointtype 7 pointsize 0.45 linecolor rgb word(colours, i) title word(formats, i)
set title "W8A8: speed over DeepGEMM"
plot "h200_dense.csv" skip 1 using 4:(speed("w8a8")) \
    with points pointtype 7 pointsize 0.45 linecolor rgb word(colours, 1) title "fp8_block"
