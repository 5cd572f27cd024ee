/** The parsers of option values, shared by flags, environment variables and the config file. */
import { homedir } from 'node:os'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { InvalidArgumentError } from 'commander'

export function appendValue(value: string, previousValues: string[] = []): string[] {
  return [...previousValues, value]
}

/**
 * Expands a leading `~`. Rejects an empty string, as from an unset shell variable, which would mean the working
 * directory.
 */
export function parsePath(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('The path must not be empty.')
  return text.replace(/^~(?=\/|$)/, () => homedir())
}

export function createIntegerParser(min: number, max: number): (text: string) => number {
  return text => {
    const value = /^\d+$/.test(text.trim()) ? Number(text) : NaN
    if (!(value >= min && value <= max))
      throw new InvalidArgumentError(`The value must be a whole number from ${min} to ${max}, in plain digits.`)
    return value
  }
}

export function parseBoolean(text: string): boolean {
  if (/^(true|yes|on|1)$/i.test(text.trim())) return true
  if (/^(false|no|off|0)$/i.test(text.trim())) return false
  throw new InvalidArgumentError('The value must be true or false.')
}

const MS_BY_UNIT = new Map<string, number>(
  Object.entries({
    second: 1000,
    minute: 60_000,
    hour: 3_600_000,
    day: 86_400_000,
    week: 604_800_000,
    year: 31_536_000_000
  })
)

/** Parses a duration such as `90s`, `1h30m` or `2 days` into milliseconds. A unit may be any prefix of its name. */
export function parseDuration(text: string): number {
  const normalizedText = text
    .trim()
    .toLowerCase()
    .replace(/^[\d.]+$/, '$&s')
  let durationMs = 0
  const unparsedText = normalizedText.replace(/(\d+(?:\.\d+)?)\s*([a-z]+)\s*/gy, (_, amount: string, unit: string) => {
    // Three letters are required before a plural, so that `ms` is not read as minutes.
    const prefix = unit.replace(/(?<=\w{3})s$/, '')
    durationMs += Number(amount) * (MS_BY_UNIT.entries().find(([name]) => name.startsWith(prefix))?.[1] ?? NaN)
    return ''
  })
  if (unparsedText === '' && durationMs >= 1000 && durationMs <= 100 * MS_BY_UNIT.get('year')!) return durationMs
  throw new InvalidArgumentError('The value must be a duration from 1s to 100y, such as 90s, 30m, 12h or 7d.')
}

export type WaitFlag = 'confirmed' | 'final'

const WAIT_LEVEL_PATTERN = /^\s*(confirmed|final)\s*$/i

/** In an environment variable or the config file, `true` means `confirmed` and `false` disables the wait. */
export function parseWaitLevel(text: string): WaitFlag | false {
  if (WAIT_LEVEL_PATTERN.test(text)) return text.trim().toLowerCase() as WaitFlag
  try {
    return parseBoolean(text) && 'confirmed'
  } catch {
    throw new InvalidArgumentError('The value must be confirmed or final.')
  }
}

/** Expands a bare `--wait`, because commander would parse `alice` as its value in `send --wait alice 25`. */
export function expandWaitFlag(args: string[]): string[] {
  return args.map((arg, index) =>
    arg === '--wait' && !WAIT_LEVEL_PATTERN.test(args[index + 1] ?? '') ? '--wait=confirmed' : arg
  )
}

/** Parses `[id] <file>`, for which commander has no syntax. An id on its own is not taken for a file name. */
export function parseExportArguments(
  firstArgument: string | undefined,
  secondArgument: string | undefined
): [id: string | undefined, file: string] {
  const isLoneId = secondArgument === undefined && /^\s*(0x)?[\da-f]{64}\s*$/i.test(firstArgument ?? '')
  const file = secondArgument ?? firstArgument ?? ''
  if (isLoneId || file.trim() === '')
    throw new ChainmeshError('BAD_OPTION', 'the output file is missing: chainmesh snapshot export [ID] FILE')
  return [secondArgument === undefined ? undefined : firstArgument, parsePath(file)]
}
