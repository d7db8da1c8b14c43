// Package chart draws figures against message size.
package chart

import (
	"bytes"
	"fmt"
	"math"
	"os"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"

	"github.com/goccl/goccl/internal/units"
)

// Series is one line. Points that are not positive are left out, as both axes are logarithmic.
type Series struct {
	Name   string
	Bytes  []int
	Values []float64
}

// WriteSVG draws the series into a file.
func WriteSVG(path, title, unit string, series []Series) error {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, "message size", unit
	p.Legend.Top, p.Legend.Left = true, true
	p.Add(plotter.NewGrid())
	for i, s := range series {
		var points plotter.XYs
		for j, value := range s.Values {
			if s.Bytes[j] > 0 && value > 0 {
				points = append(points, plotter.XY{X: float64(s.Bytes[j]), Y: value})
			}
		}
		if points == nil {
			continue
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return fmt.Errorf("plotting %s: %w", s.Name, err)
		}
		line.Color, line.Width = plotutil.DarkColors[i%len(plotutil.DarkColors)], vg.Points(1.5)
		marks.Color, marks.Shape = line.Color, plotutil.Shape(i)
		p.Add(line, marks)
		p.Legend.Add(s.Name, line, marks)
	}
	logarithmic(&p.X, 4, func(v float64) string { return units.FormatBytes(int(v)) })
	logarithmic(&p.Y, 10, func(v float64) string { return fmt.Sprintf("%.8g", v) })

	image, err := p.WriterTo(8*vg.Inch, 5*vg.Inch, "svg")
	if err != nil {
		return err
	}
	var svg bytes.Buffer
	if _, err := image.WriteTo(&svg); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o666)
}

// logarithmic widens an axis to whole powers of base, and labels those.
func logarithmic(axis *plot.Axis, base float64, label func(float64) string) {
	if axis.Min > axis.Max { // no data
		axis.Min, axis.Max = 1, 1
	}
	const slack = 1e-9
	low := math.Floor(math.Log(axis.Min)/math.Log(base) + slack)
	high := max(math.Ceil(math.Log(axis.Max)/math.Log(base)-slack), low+1)
	var ticks plot.ConstantTicks
	for power := low; power <= high; power++ {
		ticks = append(ticks, plot.Tick{Value: math.Pow(base, power), Label: label(math.Pow(base, power))})
	}
	axis.Min, axis.Max, axis.Scale, axis.Tick.Marker = math.Pow(base, low), math.Pow(base, high), plot.LogScale{}, ticks
}
