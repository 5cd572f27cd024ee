/** Derives an environment variable and a config file key from every command-line option. */
import { dirname, resolve } from 'node:path'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { InvalidArgumentError, Option } from 'commander'
import { appendValue, parsePath, parseBoolean } from './option-parsers.js'
import { getVariableName, readVariable, rejectUnknownVariables } from './environment-variables.js'
import type { Command } from 'commander'

const SETTINGS_HELP = `
Each option is also a variable and a key of the config file: --data-dir is
${getVariableName('data-dir')} and data-dir. Flags win over variables, and those over the
file. --no-NAME turns off a switch that one of them turned on.`

/** Must be called after all options have been added. */
export function addSettings(root: Command): void {
  const commands = listLeafCommands(root)
  const keys = new Set(commands.flatMap(command => command.options.map(option => option.name())))
  for (const command of commands) {
    const options = [...command.options]
    for (const option of options) {
      if (option.isBoolean() || option.optional) command.addOption(new Option(`--no-${option.name()}`).hideHelp())
    }
    command
      .option('--config <file>', 'read options from this TOML file', parsePath)
      .addHelpText('after', SETTINGS_HELP)
      .hook('preAction', async () => applySettings(command, options, keys))
  }
}

export function listLeafCommands(command: Command): Command[] {
  return command.commands.length === 0 ? [command] : command.commands.flatMap(listLeafCommands)
}

async function applySettings(command: Command, options: Option[], keys: ReadonlySet<string>): Promise<void> {
  rejectFlagsAsValues(command)
  await rejectUnknownVariables(keys)
  const configVariable = readVariable('config')
  const file: string | undefined =
    command.getOptionValue('config') ?? (configVariable ? parsePath(configVariable) : undefined)
  const config = file === undefined ? undefined : await (await import('./config-file.js')).readConfig(file, keys)

  for (const option of options) {
    const [key, attribute] = [option.name(), option.attributeName()]
    if (command.getOptionValueSource(attribute) === 'cli') continue
    const text = readVariable(key)
    if (text !== undefined) {
      const value =
        option.parseArg === appendValue
          ? text
              .split(',')
              .map(item => item.trim())
              .filter(item => item !== '')
          : text
      command.setOptionValueWithSource(attribute, parseOptionValue(option, value, getVariableName(key)), 'env')
    } else if (config?.has(key) === true && !isSecretInVariable(key)) {
      const value = parseOptionValue(option, config.get(key), `${file}: ${key}`)
      command.setOptionValueWithSource(
        attribute,
        option.parseArg === parsePath ? resolveFromConfigFile(file!, String(value)) : value,
        'config'
      )
    }
  }
}

/** In `--data-dir $UNSET --propose`, commander parses the second flag as the value of the first. */
function rejectFlagsAsValues(command: Command): void {
  for (const option of command.options) {
    const flag = [command.getOptionValue(option.attributeName())].flat().find(value => String(value).startsWith('--'))
    if (flag !== undefined)
      throw new ChainmeshError('BAD_OPTION', `${option.long} needs a value, and "${flag}" looks like another option`)
  }
}

/** An environment variable with the secret itself takes precedence over `<secret>-file` in the config file. */
function isSecretInVariable(key: string): boolean {
  return key.endsWith('-file') && readVariable(key.slice(0, -'-file'.length)) !== undefined
}

/** Paths in a config file are relative to that file, not to the working directory. */
function resolveFromConfigFile(file: string, target: string): string {
  return resolve(dirname(file), target)
}

function parseOptionValue(option: Option, value: unknown, source: string): unknown {
  try {
    if (option.isBoolean()) return parseBoolean(toOptionText(value))
    if (option.parseArg === appendValue) return [value].flat().map(toOptionText)
    if (typeof value === 'boolean' && !option.optional)
      throw new InvalidArgumentError('The option requires a value, not a boolean.')
    const text = option.argChoices === undefined ? toOptionText(value) : toOptionText(value).trim().toLowerCase()
    return option.parseArg === undefined ? text : option.parseArg(text, undefined)
  } catch (error) {
    if (!(error instanceof InvalidArgumentError)) throw error
    throw new ChainmeshError('BAD_OPTION', `${source} is invalid. ${error.message}`)
  }
}

function toOptionText(value: unknown): string {
  if (Array.isArray(value)) throw new InvalidArgumentError('Expected one value, not a list.')
  if (typeof value === 'object') throw new InvalidArgumentError('The value must not be a table or a date.')
  // TOML parses an unquoted 0x… as an integer, which loses leading zeros.
  if (typeof value === 'bigint' && value >= 2n ** 64n)
    throw new InvalidArgumentError('The integer exceeds 64 bits. Put a hash in quotes.')
  return String(value)
}
