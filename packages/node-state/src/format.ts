const DURATION_UNITS = [
  { name: 'days', ms: 86_400_000 },
  { name: 'h', ms: 3_600_000 },
  { name: 'min', ms: 60_000 }
]

/** Uses the largest unit of which there are at least two. */
export function formatDuration(durationMs: number): string {
  const unit = DURATION_UNITS.find(({ ms }) => durationMs >= 2 * ms)
  if (unit !== undefined) return `${Math.round(durationMs / unit.ms)} ${unit.name}`
  return `${durationMs < 2000 ? Math.round(durationMs) / 1000 : Math.round(durationMs / 1000)} s`
}

export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`
}
