/** A program that deletes the directory in its argument when its standard input closes. */
import { rmSync } from 'node:fs'

process.stdin.on('close', () => rmSync(process.argv[2]!, { recursive: true, force: true })).resume()
