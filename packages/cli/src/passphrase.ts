/** A passphrase is never a command-line argument, which the process list and the shell history would expose. */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { getFirstLine, readTextFile } from './text-file.js'

export const PASSPHRASE_VARIABLE = 'CHAINMESH_PASSPHRASE'

export interface PassphraseOptions {
  passphraseFile?: string
}

/** Reads the passphrase of an existing key. */
export async function readPassphrase(options: PassphraseOptions, account: string): Promise<string> {
  const configuredPassphrase = await readConfiguredPassphrase(options)
  if (configuredPassphrase !== undefined) return configuredPassphrase
  return promptForPassphrase(`Passphrase of ${account}:`)
}

/** Reads the passphrase for a new key. None is generated, because printing it could write it to a log. */
export async function readNewPassphrase(options: PassphraseOptions): Promise<string> {
  const configuredPassphrase = await readConfiguredPassphrase(options)
  // Editors, and `echo secret > file` on Windows, add trailing spaces. `loadAccountKey` also tolerates them.
  if (configuredPassphrase !== undefined) return validatePassphrase(configuredPassphrase).trimEnd()
  const passphrase = await promptForPassphrase('Passphrase for the new account:')
  if ((await promptForPassphrase('Once more:')) !== passphrase)
    throw new ChainmeshError('BAD_PASSPHRASE', 'the two passphrases differ')
  return passphrase
}

async function readConfiguredPassphrase({ passphraseFile }: PassphraseOptions): Promise<string | undefined> {
  if (passphraseFile === undefined) return process.env[PASSPHRASE_VARIABLE] || undefined
  const firstLine = getFirstLine((await readTextFile(passphraseFile, 'the passphrase file')).text)
  if (!firstLine) throw new ChainmeshError('BAD_PASSPHRASE', `the first line of ${passphraseFile} is empty`)
  return firstLine
}

/** Rejects NUL and line-end characters, which could not be typed at the prompt later. */
function validatePassphrase(passphrase: string): string {
  if (passphrase.includes('\0'))
    throw new ChainmeshError(
      'BAD_PASSPHRASE',
      'the passphrase has zero bytes in it: save its file as UTF-8, not UTF-16'
    )
  if (/[\r\n]/.test(passphrase))
    throw new ChainmeshError(
      'BAD_PASSPHRASE',
      `${PASSPHRASE_VARIABLE} has a line end in it, as when it is set from a file saved with CRLF`
    )
  return passphrase
}

async function promptForPassphrase(message: string): Promise<string> {
  if (!process.stdin.isTTY) {
    throw new ChainmeshError(
      'NO_PASSPHRASE',
      `there is no terminal to ask for the passphrase: set ${PASSPHRASE_VARIABLE}, or give --passphrase-file`
    )
  }
  const { default: password } = await import('@inquirer/password')
  return password(
    { message, validate: input => input !== '' || 'It cannot be empty' },
    { output: process.stderr }
  ).catch(cause => {
    throw new ChainmeshError('INTERRUPTED', 'no passphrase was entered', { cause })
  })
}
