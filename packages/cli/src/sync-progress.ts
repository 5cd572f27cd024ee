import type { SyncProgress } from '@chainmesh/block-sync'
import type { SnapshotProgress } from '@chainmesh/snapshot-sync'

/** Fits 80 columns, with heights in the millions. */
const BAR_WIDTH = 16

/** Extrapolates the current rate. Returns `undefined` while the rate is 0. */
export function estimateRemainingSeconds({ height, target, blocksPerSecond }: SyncProgress): number | undefined {
  return blocksPerSecond > 0 ? Math.ceil(Math.max(target - height, 0) / blocksPerSecond) : undefined
}

/** The bar covers the range from `startHeight` to the target height. */
export function formatSyncBar(progress: SyncProgress, startHeight: number): string {
  const { height, target, blocksPerSecond } = progress
  const doneFraction = Math.min(Math.max((height - startHeight) / Math.max(target - startHeight, 1), 0), 1)
  const seconds = estimateRemainingSeconds(progress)
  return [
    formatBar(doneFraction),
    `${formatNumber(height)}/${formatNumber(target)}`,
    `${formatNumber(blocksPerSecond)} blocks/s`,
    seconds === undefined ? 'waiting' : `${formatDuration(seconds)} left`
  ].join('  ')
}

export function formatSnapshotBar(progress: SnapshotProgress): string {
  return `${formatBar(progress.bytes / progress.totalBytes)}  snapshot ${progress.phase}  ${formatSnapshotBytes(progress)}`
}

export function formatSnapshotBytes({ bytes, totalBytes }: SnapshotProgress): string {
  return `${formatNumber(bytes)}/${formatNumber(totalBytes)} bytes`
}

function formatBar(doneFraction: number): string {
  return `${'█'.repeat(Math.floor(doneFraction * BAR_WIDTH)).padEnd(BAR_WIDTH, '░')} ${Math.floor(doneFraction * 100)}%`
}

function formatNumber(value: number): string {
  return value.toLocaleString('en-US', { maximumFractionDigits: value < 10 ? 1 : 0 })
}

function formatDuration(seconds: number): string {
  const minutes = Math.floor(seconds / 60)
  if (minutes === 0) return `${seconds}s`
  return minutes < 60 ? `${minutes}m ${seconds % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`
}
