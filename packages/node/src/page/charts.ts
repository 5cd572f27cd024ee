import { createElement, createSvgElement, setContent } from './dom.js'
import { formatNumber, formatDuration } from './format.js'
import type { Sample } from '../monitoring/overview.js'

// Each point averages this many samples, because traffic is bursty.
const SMOOTHING_WINDOW = 3

interface ChartDefinition {
  title: string
  decimals: number
  needsChain?: boolean
  /** Undefined leaves a gap in the line. */
  getValue(startSample: Sample, endSample: Sample): number | undefined
}

/** Both coordinates range from 0 to 100, and `y` increases downwards. */
interface ChartPoint {
  x: number
  y: number
}

const createRateGetter =
  (counterName: 'txs' | 'blocks'): ChartDefinition['getValue'] =>
  (startSample, endSample) =>
    (1000 * (endSample[counterName] - startSample[counterName])) / Math.max(1, endSample.at - startSample.at)

const CHARTS: ChartDefinition[] = [
  { title: 'Transactions a second', decimals: 0, getValue: createRateGetter('txs') },
  { title: 'Blocks a second', decimals: 1, needsChain: true, getValue: createRateGetter('blocks') },
  {
    title: 'Copies per transaction',
    decimals: 2,
    getValue(startSample, endSample) {
      const bodies = endSample.bodies - startSample.bodies
      const distinctCount = bodies - (endSample.duplicates - startSample.duplicates)
      return distinctCount > 0 ? bodies / distinctCount : undefined
    }
  }
]

export function renderCharts(samples: Sample[], hasChain: boolean): void {
  const charts = CHARTS.filter(({ needsChain }) => hasChain || needsChain !== true)
  setContent('charts', ...charts.map(chart => drawChart(chart, samples)))
}

function drawChart({ title, decimals, getValue }: ChartDefinition, samples: Sample[]): HTMLElement {
  const points = samples
    .slice(1)
    .map((endSample, index) => ({
      at: endSample.at,
      height: getValue(samples[Math.max(0, index + 1 - SMOOTHING_WINDOW)]!, endSample)
    }))
  const axisMax = roundUp(Math.max(1, ...points.map(({ height }) => height ?? 0)))
  const startTime = points[0]?.at ?? 0
  const spanMs = Math.max(1, (points.at(-1)?.at ?? 0) - startTime)
  const segments: ChartPoint[][] = [[]]
  for (const { at, height } of points) {
    if (height === undefined) segments.push([])
    else segments.at(-1)!.push({ x: (100 * (at - startTime)) / spanMs, y: 100 - (100 * height) / axisMax })
  }
  const visibleSegments = segments.filter(segment => segment.length > 0)
  const toPathData = (segment: ChartPoint[]): string =>
    `M${segment.map(({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`).join('L')}h0`

  const plot = createSvgElement('svg', {
    class: 'plot',
    viewBox: '0 0 100 100',
    preserveAspectRatio: 'none',
    role: 'img',
    'aria-label': title
  })
  plot.append(
    createSvgElement('path', { class: 'grid', d: 'M0 0H100M0 50H100M0 100H100' }),
    createSvgElement('path', {
      class: 'area',
      d: visibleSegments.map(segment => `${toPathData(segment)}V100H${segment[0]!.x}Z`).join('')
    }),
    createSvgElement('path', { class: 'line', d: visibleSegments.map(toPathData).join('') })
  )
  return createElement(
    'div',
    'card',
    createElement(
      'div',
      'spread',
      createElement('h2', '', title),
      createElement('span', 'figure', formatNumber(points.at(-1)?.height, decimals))
    ),
    createElement('div', 'faint', formatNumber(axisMax)),
    plot,
    createElement(
      'div',
      'spread faint',
      createElement('span', '', `${formatDuration(spanMs)} ago`),
      createElement('span', '', 'now')
    )
  )
}

/** Rounds up to one significant digit. */
function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(value))
  return power * Math.ceil(value / power)
}
