/** Imported dynamically, so that a command without a config file does not load the TOML parser. */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { parse, TomlError } from 'smol-toml'
import { findNearestName } from './nearest-name.js'
import { readTextFile } from './text-file.js'

/** Returns the file's values by key. Several commands share one file, so `keys` is the union of their options. */
export async function readConfig(file: string, keys: ReadonlySet<string>): Promise<Map<string, unknown>> {
  const config = new Map(Object.entries(parseToml(file, (await readTextFile(file, 'the config file')).text)))
  for (const [key, value] of config) {
    if (Object.prototype.toString.call(value) === '[object Object]') {
      throw createConfigError(
        `${file}: "${key}" is a table, and the file has none: write each flag's name at the top level, as in rpc-port = 8645`
      )
    }
    if (keys.has(key)) continue
    const nearestKey = await findNearestName(key.toLowerCase().replaceAll('_', '-'), keys)
    throw createConfigError(`${file}: unknown key "${key}"; the nearest is "${nearestKey}"`)
  }
  return config
}

function parseToml(file: string, text: string): object {
  try {
    return parse(text, { integersAsBigInt: true })
  } catch (error) {
    if (!(error instanceof TomlError)) throw error
    // The following lines of the message quote the file, which may be a secret that was passed by mistake.
    const reason = describeDuplicateKey(text, error) ?? error.message.split('\n')[0]
    throw createConfigError(`${file}:${error.line}:${error.column}: ${reason}`)
  }
}

/** The parser gives the position of a duplicate key, but neither its name nor an error code. */
function describeDuplicateKey(text: string, { message, line, column }: TomlError): string | undefined {
  if (!/^.*redefine/.test(message)) return undefined
  const key = /[\w.-]+/.exec(text.split('\n')[line - 1]!.slice(column - 1))
  return key === null ? undefined : `duplicate key "${key[0]}"`
}

function createConfigError(message: string): ChainmeshError {
  return new ChainmeshError('BAD_CONFIG', message)
}
