"""Running jobs on workers that share only a database and a broker. Importing its modules needs the cluster extra."""
