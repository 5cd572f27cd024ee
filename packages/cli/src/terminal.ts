/** The human-readable log format: short lines, with a progress bar below them during sync. */
import { printable } from '@chainmesh/core/internal/text'
import { prettyFactory } from 'pino-pretty'
import { toJson } from './output.js'

/** Long enough for any path or multiaddr. */
const MAX_VALUE_LENGTH = 1000
/** For a terminal that does not report its width. */
const DEFAULT_COLUMN_COUNT = 80
const ERASE_LINE = '\r\u001b[K'

export class Terminal {
  readonly #formatLine = prettyFactory({
    colorize: process.stderr.isTTY && process.stderr.hasColors(),
    translateTime: 'SYS:HH:MM:ss',
    ignore: 'pid,hostname',
    hideObject: true,
    messageFormat: (entry, _key, _label, { colors }) => `${String(entry.msg)}  ${colors.reset(formatFields(entry))}`
  })

  #footer = ''

  /** Formats and writes one of pino's JSON lines. */
  write(line: string): void {
    process.stderr.write((this.#footer === '' ? '' : ERASE_LINE) + this.#formatLine(line) + this.#footer)
  }

  /**
   * Shows `text` below the log, or removes the footer if it is empty. It is truncated, because a wrapped line cannot be
   * erased.
   */
  setFooter(text: string): void {
    if (text === '' && this.#footer === '') return
    this.#footer = text.slice(0, (process.stderr.columns || DEFAULT_COLUMN_COUNT) - 1)
    process.stderr.write(ERASE_LINE + this.#footer)
  }
}

function formatFields({
  level: _level,
  time: _time,
  pid: _pid,
  hostname: _hostname,
  msg: _msg,
  err,
  ...fields
}: Record<string, unknown>): string {
  const pairs = Object.entries(fields).map(
    ([name, value]) => `${name}=${/^[!-~]+$/.test(String(value)) && typeof value !== 'object' ? value : toJson(value)}`
  )
  const stack = (err as { stack?: string } | undefined)?.stack?.split('\n') ?? []
  return [pairs.join(' '), ...stack].map(line => printable(line, MAX_VALUE_LENGTH)).join('\n    ')
}
