export const UNKNOWN = '–'

export function formatNumber(value: number | null | undefined, decimals: number = 0): string {
  return value?.toLocaleString('en', { minimumFractionDigits: decimals, maximumFractionDigits: decimals }) ?? UNKNOWN
}

export function formatCount(value: number, noun: string): string {
  return `${formatNumber(value)} ${noun}${value === 1 ? '' : 's'}`
}

export function formatBytes(bytes: number | undefined): string {
  if (bytes === undefined) return UNKNOWN
  if (bytes < 1000) return `${formatNumber(bytes)} B`
  return bytes < 1e6 ? `${formatNumber(bytes / 1e3, 1)} kB` : `${formatNumber(bytes / 1e6, 1)} MB`
}

export function formatDuration(durationMs: number): string {
  const seconds = Math.max(0, Math.round(durationMs / 1000))
  if (seconds < 120) return `${seconds} s`
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`
}

export function formatAge(timestamp: number | undefined, now: number): string {
  if (timestamp === undefined) return UNKNOWN
  return now - timestamp < 500 ? 'just now' : `${formatDuration(now - timestamp)} ago`
}

export function formatTimestamp(timestamp: number): string {
  return new Date(timestamp).toLocaleString('en-GB', { dateStyle: 'medium', timeStyle: 'medium' })
}

/** `needsAttention` becomes "Needs attention". */
export function formatLabel(name: string): string {
  return name.charAt(0).toUpperCase() + name.slice(1).replace(/[A-Z]/g, letter => ` ${letter.toLowerCase()}`)
}
