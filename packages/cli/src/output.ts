/** Standard output carries only results. Control characters are escaped here in every value, whatever its source. */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { printable } from '@chainmesh/core/internal/text'

export interface OutputOptions {
  json?: boolean
}

/** Long enough for any path or multiaddr. */
const MAX_CELL_LENGTH = 1000

export type TableCell = string | number | bigint | null | undefined

/** Resolves when all pending lines are written, with the first write error if there was one. */
let pendingWrites: Promise<Error | undefined> | undefined

/** Unlike `console.log`, records a write error for `flushOutput`. */
export function printLine(line: string): void {
  const writeResult = new Promise<Error | undefined>(resolve => {
    process.stdout.write(`${line}\n`, error => resolve(error ?? undefined))
  })
  pendingWrites = Promise.all([pendingWrites, writeResult]).then(
    ([earlierError, latestError]) => earlierError ?? latestError
  )
}

/** Prevents a closed pipe from crashing the process. `flushOutput` reports errors on standard output. */
export function ignoreStreamErrors(): void {
  for (const stream of [process.stdout, process.stderr]) stream.off('error', ignoreError).on('error', ignoreError)
}

function ignoreError(): void {}

/** Throws if a write has failed since the last call. EPIPE, as caused by `head`, is not an error. */
export async function flushOutput(): Promise<void> {
  const cause: NodeJS.ErrnoException | undefined = await pendingWrites
  pendingWrites = undefined
  if (cause === undefined || cause.code === 'EPIPE') return
  throw new ChainmeshError('CANNOT_PRINT', `cannot write to standard output: ${cause.message}`, { cause })
}

/** Prints `result` as one line of JSON, or else `rows` in columns. */
export function printResult({ json }: OutputOptions, result: unknown, rows: TableCell[][]): void {
  printLine(json === true ? toJson(result) : formatColumns(rows))
}

/** Prints a flat result: as JSON, or a line for each field, whose first word is the field's name in the JSON. */
export function printFields(options: OutputOptions, result: Record<string, TableCell>): void {
  printResult(options, result, Object.entries(result))
}

/** Prints text for a human reader on standard error, so that it is not part of piped output. */
export function printHint(...lines: string[]): void {
  console.error(lines.map(line => printable(line, MAX_CELL_LENGTH)).join('\n'))
}

function formatColumns(rows: TableCell[][]): string {
  const cells = rows.map(row => row.map(cell => printable(String(cell ?? '-'), MAX_CELL_LENGTH)))
  const widths: number[] = []
  for (const row of cells) {
    // A row's last cell is not padded, so it may be long without widening its column.
    row.slice(0, -1).forEach((cell, column) => {
      widths[column] = Math.max(widths[column] ?? 0, cell.length)
    })
  }
  return cells
    .map(row =>
      row
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join('  ')
        .trimEnd()
    )
    .join('\n')
}

export function formatCount(amount: number, noun: string): string {
  return `${amount.toLocaleString('en-US')} ${noun}${amount === 1 ? '' : 's'}`
}

/** Formats Unix time in milliseconds as ISO 8601, to the second. A ban may end beyond the range of `Date`. */
export function formatTimestamp(timestamp: number): string {
  return new Date(timestamp).toJSON()?.replace(/\.\d+Z$/, 'Z') ?? 'the far future'
}

/** Quotes `word` for a POSIX shell, for use in suggested commands. */
export function quoteShellArgument(word: string): string {
  return /^[\w./:@-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`
}

/**
 * Serialises a `bigint` as a JSON number. Escapes non-ASCII characters, because `JSON.stringify` leaves some terminal
 * control characters unescaped.
 */
export function toJson(result: unknown): string {
  return JSON.stringify(result, (_key, value) =>
    typeof value === 'bigint' ? JSON.rawJSON(String(value)) : value
  ).replace(/[\u007f-\uffff]/g, character => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
}
