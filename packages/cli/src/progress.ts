import { Presets, SingleBar } from 'cli-progress'

/** Frequent enough to show activity in a CI log without filling it. */
const PLAIN_LINE_INTERVAL_MS = 2000
/** The width of the longest label, so that the progress bars are aligned. */
const LABEL_WIDTH = 26

export interface ProgressDisplay {
  update(doneCount: number): void
  stop(): void
}

/** Shows progress on standard error: a bar on a terminal, and plain lines otherwise. */
export function showProgress(label: string, totalCount: number): ProgressDisplay {
  return (process.stderr.isTTY ? showProgressBar : showProgressLines)(label.padEnd(LABEL_WIDTH), totalCount)
}

function showProgressBar(label: string, totalCount: number): ProgressDisplay {
  // `linewrap: true` leaves the terminal modes unchanged, because they could not be restored after SIGKILL.
  const display = new SingleBar(
    { format: `${label} {bar} {value}/{total}`, barsize: 30, linewrap: true, gracefulExit: false },
    Presets.shades_classic
  )
  display.start(totalCount, 0)
  return display
}

function showProgressLines(label: string, totalCount: number): ProgressDisplay {
  let doneCount = 0
  const printProgress = (): void => console.error(`${label} ${doneCount}/${totalCount}`)
  const timer = setInterval(printProgress, PLAIN_LINE_INTERVAL_MS)
  return {
    update: value => {
      doneCount = value
    },
    stop: () => {
      clearInterval(timer)
      printProgress()
    }
  }
}
